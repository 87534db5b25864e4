//! The summaries that group one table's rows by name.

use warplight_core::tables::{ApiCall, Kernel, Memcpy, Memset, Range, Select, Text, Texts};
use warplight_core::{names, select};
use warplight_report::{Report, Result};

use crate::groups::{Detail, Group, Groups, Key};
use crate::table::{Cell, Table, TimeUnit};

const TIME: &str = "Time (%),Total Time ({})";
const STATISTICS: &str = "Avg ({}),Med ({}),Min ({}),Max ({}),StdDev ({})";

pub struct Sum {
    layout: Layout,
    gather: fn(&Report, &mut Groups) -> Result<()>,
}

#[derive(Clone, Copy)]
enum Layout {
    /// With the headings of its count and its name.
    Time(&'static str, &'static str),
    Ranges,
    Size,
}

/// Groups the rows of the tables by one column, and sums another.
macro_rules! by {
    ($name:ident, $value:ident, $label:expr, $($row:ident),+) => {
        |report, groups| {
            $(groups.gather(
                report,
                select!($row { $name, $value } => (Key { name: $name, ..Key::default() }, $value)),
                |texts, key| $label(&texts[key.name]).to_owned(),
            )?;)+
            Ok(())
        }
    };
}

pub const KERNELS: Sum =
    Sum { layout: Layout::Time("Instances", "Name"), gather: by!(name, duration_ns, whole, Kernel) };
pub const FUNCTIONS: Sum = Sum { gather: by!(name, duration_ns, names::base, Kernel), ..KERNELS };
pub const SYMBOLS: Sum = Sum { gather: by!(mangled_name, duration_ns, whole, Kernel), ..KERNELS };
pub const CALLS: Sum =
    Sum { layout: Layout::Time("Num Calls", "Name"), gather: by!(name, duration_ns, whole, ApiCall) };
pub const COPY_TIMES: Sum =
    Sum { layout: Layout::Time("Count", "Operation"), gather: by!(name, duration_ns, whole, Memcpy, Memset) };
pub const COPY_SIZES: Sum = Sum { layout: Layout::Size, gather: by!(name, bytes, whole, Memcpy, Memset) };
pub const RANGES: Sum = Sum {
    layout: Layout::Ranges,
    gather: |report, groups| {
        let label = |texts: &Texts, key: Key| range_label(texts, key.domain, key.name);
        groups.gather(report, range_columns(), label)
    },
};
/// The same, with the uses of one of PyTorch's operators together.
pub const FOLDED_RANGES: Sum = Sum {
    gather: |report, groups| {
        let label = |texts: &Texts, key: Key| folded_label(texts, key.domain, key.name);
        groups.gather(report, range_columns(), label)
    },
    ..RANGES
};

fn range_columns() -> Select<Range, impl Fn(&Range) -> (Key, i64)> {
    select!(Range { name, domain, style, duration_ns } => (Key { name, domain, style }, duration_ns))
}

pub(super) fn range_label(texts: &Texts, domain: Text, name: Text) -> String {
    format!("{}:{}", &texts[domain], &texts[name])
}

pub(super) fn folded_label(texts: &Texts, domain: Text, name: Text) -> String {
    format!("{}:{}", &texts[domain], names::folded(&texts[name]))
}

fn whole(name: &str) -> &str {
    name
}

impl Sum {
    /// The groups of all the reports together, largest total first.
    pub fn groups(&self, reports: &[Report], detail: Detail) -> Result<Vec<Group>> {
        let mut groups = Groups::new(detail);
        reports.iter().try_for_each(|report| (self.gather)(report, &mut groups))?;
        Ok(groups.finish())
    }

    pub(super) fn table(&self, reports: &[Report], unit: TimeUnit) -> Result<Table> {
        let (groups, layout) = (self.groups(reports, Detail::Full)?, self.layout);
        let whole = groups.iter().map(|group| group.total).sum::<i128>().max(1);
        let (headings, symbol) = match layout {
            Layout::Time(count, name) => (format!("{TIME},{count},{STATISTICS},{name}"), unit.symbol()),
            Layout::Ranges => (format!("{TIME},Instances,{STATISTICS},Style,Range"), unit.symbol()),
            Layout::Size => (format!("Total ({{}}),Count,{STATISTICS},Operation"), "MB"),
        };
        Ok(Table::new(&headings, symbol, groups, move |&Group { ref name, style, count, total, spread }| {
            let (mean, instances) = (total as f64 / count as f64, Cell::Integer(count.into()));
            let mut row = if let Layout::Size = layout {
                let sizes = [mean, spread.median, spread.min as f64, spread.max as f64, spread.deviation];
                [vec![Cell::megabytes(total as f64), instances], sizes.map(Cell::megabytes).into()].concat()
            } else {
                let share = Cell::Decimal(100.0 * total as f64 / whole as f64, 1);
                [vec![share, unit.whole(total), instances], unit.statistics(mean, spread).into()].concat()
            };
            row.extend(matches!(layout, Layout::Ranges).then(|| Cell::text(style.label())));
            row.push(Cell::text(name));
            row
        }))
    }
}
