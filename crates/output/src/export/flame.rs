//! A flame graph's stacks as folded text, and as a profile for pprof.

use std::io::{self, Write};

use foldhash::HashMap;
use warplight_analysis::flame::{Flame, FlameFrame, Weight};
use warplight_core::text::for_terminal;

use super::protobuf::Message;

/// The numbers of the fields of pprof's `profile.proto` that we write.
mod field {
    pub const SAMPLE_TYPE: u32 = 1;
    pub const SAMPLE: u32 = 2;
    pub const MAPPING: u32 = 3;
    pub const LOCATION: u32 = 4;
    pub const FUNCTION: u32 = 5;
    pub const STRING: u32 = 6;
    // Within those.
    pub const ID: u32 = 1;
    pub const TYPE: u32 = 1;
    pub const UNIT: u32 = 2;
    pub const LOCATION_ID: u32 = 1;
    pub const VALUE: u32 = 2;
    pub const HAS_FUNCTIONS: u32 = 7;
    pub const MAPPING_ID: u32 = 2;
    pub const LINE: u32 = 4;
    pub const FUNCTION_ID: u32 = 1;
    pub const LINE_NUMBER: u32 = 2;
    pub const NAME: u32 = 2;
    pub const FILE: u32 = 4;
}

/// A line for each stack: its frames from the outermost on, and its nanoseconds.
pub fn folded(flame: &Flame, out: &mut dyn Write) -> io::Result<()> {
    let label = |FlameFrame { name, file, line }: &FlameFrame| {
        let label = match line {
            Some(line) => format!("{name} ({file}:{line})"),
            None => name.clone(),
        };
        // A semicolon would end the frame, and a line break the stack.
        for_terminal(&label).replace(';', ",")
    };
    let labels: Vec<String> = flame.frames.iter().map(label).collect();
    for (stack, time_ns) in &flame.times {
        let frames: Vec<&str> = stack.iter().map(|&place| labels[place as usize].as_str()).collect();
        writeln!(out, "{} {time_ns}", frames.join(";"))?;
    }
    Ok(())
}

/// It is not compressed. Each frame is a location and a function, under its place plus one.
pub fn pprof(flame: &Flame, weight: Weight, out: &mut dyn Write) -> io::Result<()> {
    let mut profile = Message::default();
    let mut strings = Strings::default();
    strings.id("", &mut profile);
    let kind = match weight {
        Weight::Gpu => "gpu",
        Weight::Idle => "idle",
        Weight::Wall => "wall",
        Weight::Cpu => "cpu",
    };
    let [kind, unit] = [kind, "nanoseconds"].map(|text| strings.id(text, &mut profile));
    profile.nested(field::SAMPLE_TYPE, |it| it.number(field::TYPE, kind).number(field::UNIT, unit));
    // Without this, pprof looks for a binary to take the names from.
    profile.nested(field::MAPPING, |it| it.number(field::ID, 1_u8).number(field::HAS_FUNCTIONS, true));
    for (frame, id) in flame.frames.iter().zip(1_u64..) {
        let [name, file] = [&frame.name, &frame.file].map(|text| strings.id(text, &mut profile));
        profile.nested(field::FUNCTION, |it| {
            it.number(field::ID, id).number(field::NAME, name).number(field::FILE, file)
        });
        profile.nested(field::LOCATION, |location| {
            location.number(field::ID, id).number(field::MAPPING_ID, 1_u8).nested(field::LINE, |line| {
                line.number(field::FUNCTION_ID, id).number(field::LINE_NUMBER, frame.line.unwrap_or(0))
            })
        });
    }
    for (stack, time_ns) in &flame.times {
        profile.nested(field::SAMPLE, |sample| {
            for &place in stack.iter().rev() {
                sample.number(field::LOCATION_ID, place + 1);
            }
            sample.number(field::VALUE, time_ns.cast_unsigned())
        });
    }
    out.write_all(&profile.0)
}

#[derive(Default)]
struct Strings(HashMap<String, u64>);

impl Strings {
    /// A new one is added to the profile's table. pprof prints them to a terminal as they are.
    fn id(&mut self, text: &str, profile: &mut Message) -> u64 {
        let next = self.0.len() as u64;
        *self.0.entry(text.to_owned()).or_insert_with(|| {
            profile.text(field::STRING, &for_terminal(text));
            next
        })
    }
}
