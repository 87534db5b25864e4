//! Native stacks, unwound by the tables that C++ exceptions use.
//!
//! The tables are read through the kernel, an entry at a time, and each address's rule is kept. So nothing here
//! takes the loader's lock or faults when a library is unloaded, and another process reads like this one.

mod binary;
mod rule;

use foldhash::HashMap;

pub use self::binary::Binary;
use self::rule::{Caller, Rule};
use crate::maps::mapped_files;
use crate::memory::{Memory, Remote};

const MAX_FRAMES: usize = 512;
/// Past this many addresses, what is known starts afresh.
const MAX_KNOWN: usize = 100_000;

#[derive(Clone, Copy, Debug)]
pub struct Registers {
    pub instruction: u64,
    pub stack: u64,
    /// `/proc` does not give it.
    pub frame: Option<u64>,
}

#[derive(Default)]
pub struct Stack {
    /// Innermost first: a binary's place in its [`Unwinder`], and an address as that binary's headers count.
    pub frames: Vec<(u32, u64)>,
    pub lacks_outer: bool,
}

/// Why a walk needs [`Unwinder::walk`].
pub enum Unknown {
    Address(u64),
    /// A library has been unloaded, and something else may be in its place.
    Unloaded,
}

pub struct Unwinder {
    remote: Remote,
    binaries: Vec<Binary>,
    /// By address. It is `None` outside every binary.
    steps: HashMap<u64, Option<(u32, Option<Rule>)>>,
}

/// What a walk needs to be told.
pub trait Target: Memory {
    /// Whether the binary is still where it was found.
    fn is_loaded(&mut self, binary: &Binary) -> bool;

    /// Whether the walk is to end before a frame in this binary.
    fn ends_at(&self, binary: &Binary) -> bool;
}

impl Unwinder {
    pub fn new(remote: Remote) -> Self {
        Self { remote, binaries: Vec::new(), steps: HashMap::default() }
    }

    pub fn binary(&self, place: u32) -> &Binary {
        &self.binaries[place as usize]
    }

    /// Walks by what is known already.
    #[inline]
    pub fn try_walk(&self, target: &mut impl Target, mut registers: Registers) -> Result<Stack, Unknown> {
        let mut stack = Stack { frames: Vec::with_capacity(64), lacks_outer: true };
        let mut checked = 0_u128;
        while stack.frames.len() < MAX_FRAMES {
            // A return address may be the first of the next function.
            let address = registers.instruction.wrapping_sub(1);
            let Some((place, rule)) = self.steps.get(&address).ok_or(Unknown::Address(address))? else {
                break;
            };
            let binary = self.binary(*place);
            if target.ends_at(binary) {
                stack.lacks_outer = false;
                break;
            }
            let bit = 1_u128.checked_shl(*place).unwrap_or(0);
            if checked & bit == 0 && !target.is_loaded(binary) {
                return Err(Unknown::Unloaded);
            }
            checked |= bit;
            stack.frames.push((*place, address.wrapping_sub(binary.bias)));
            match rule.and_then(|rule| rule.caller(target, registers)) {
                Some(Caller::At(caller)) => registers = caller,
                Some(Caller::Nobody) => {
                    stack.lacks_outer = false;
                    break;
                }
                None => break,
            }
        }
        Ok(stack)
    }

    /// Walks, and reads what it does not know yet.
    pub fn walk(&mut self, target: &mut impl Target, registers: Registers) -> Stack {
        if self.steps.len() > MAX_KNOWN {
            *self = Self::new(self.remote);
        }
        let mut is_fresh = false;
        for _ in 0..=2 * MAX_FRAMES {
            match self.try_walk(target, registers) {
                Ok(stack) => return stack,
                Err(Unknown::Address(address)) => self.learn(address),
                Err(Unknown::Unloaded) if is_fresh => break,
                Err(Unknown::Unloaded) => {
                    *self = Self::new(self.remote);
                    is_fresh = true;
                }
            }
        }
        Stack::default()
    }

    fn learn(&mut self, address: u64) {
        let known = self.binaries.iter().position(|binary| binary.addresses.contains(&address));
        let place = known.or_else(|| {
            let file =
                mapped_files(self.remote.pid).into_iter().find(|file| file.addresses.contains(&address))?;
            self.binaries.push(Binary::read(&mut self.remote, file)?);
            Some(self.binaries.len() - 1)
        });
        let step =
            place.map(|place| (place as u32, Rule::at(&mut self.remote, &self.binaries[place], address)));
        self.steps.insert(address, step);
    }
}
