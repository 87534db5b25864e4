//! Turning on PyTorch's operator ranges in every Python of a job, through a `sitecustomize` on `PYTHONPATH`.

use std::ffi::OsString;
use std::path::Path;

use warplight_host::placement;

use crate::environment::Variables;

const SCRIPT: &[u8] = include_bytes!("sitecustomize.py");
const PATH_VARIABLE: &str = "PYTHONPATH";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperatorRanges {
    Names,
    Shapes,
}

impl OperatorRanges {
    /// The script goes into a folder beside `library`.
    pub fn add_to(self, variables: &mut Variables, library: &Path) {
        let folder = library.with_added_extension("python");
        if let Err(error) = placement::place_at(&folder.join("sitecustomize.py"), SCRIPT) {
            return log::info!("ignoring --pytorch: cannot write {}: {error}", folder.display());
        }
        let given = variables.iter().rfind(|(name, _)| name == PATH_VARIABLE).map(|(_, value)| value.clone());
        let theirs = given.unwrap_or_else(|| std::env::var_os(PATH_VARIABLE)).filter(|path| !path.is_empty());
        let both: Vec<OsString> = std::iter::once(folder.into()).chain(theirs).collect();
        variables.retain(|(name, _)| name != PATH_VARIABLE);
        variables.push((PATH_VARIABLE.into(), Some(both.join(":".as_ref()))));
        let detail = if self == Self::Shapes { "shapes" } else { "names" };
        variables.push(("WARPLIGHT_PYTORCH".into(), Some(detail.into())));
    }
}
