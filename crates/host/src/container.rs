//! Whether this process is in a container, and whose.

use std::path::Path;
use std::{env, fs};

use serde::{Deserialize, Serialize};

const FIRST_USER_NAMESPACE: &str = "user:[4026531837]";
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Runtime {
    None,
    Docker,
    Podman,
    Apptainer,
    Kubernetes,
    #[serde(other)]
    Other,
}

fn is_first(kind: &str, first: &str) -> Option<bool> {
    fs::read_link(format!("/proc/self/ns/{kind}")).ok().map(|link| link == Path::new(first))
}

pub(crate) fn in_user_namespace() -> Option<bool> {
    is_first("user", FIRST_USER_NAMESPACE).map(|first| !first)
}

pub(crate) fn runtime() -> Option<Runtime> {
    // An image built by Docker keeps `/.dockerenv` under other runtimes, so that comes last.
    const MARKS: [(&str, Runtime); 8] = [
        ("APPTAINER_CONTAINER", Runtime::Apptainer),
        ("SINGULARITY_CONTAINER", Runtime::Apptainer),
        ("/.singularity.d", Runtime::Apptainer),
        ("KUBERNETES_SERVICE_HOST", Runtime::Kubernetes),
        ("/run/.containerenv", Runtime::Podman),
        ("ENROOT_PID", Runtime::Other),
        ("/.dockerenv", Runtime::Docker),
        ("container", Runtime::Other),
    ];
    let is_set = |mark: &str| {
        if mark.starts_with('/') {
            Path::new(mark).exists()
        } else {
            env::var_os(mark).is_some_and(|value| !value.is_empty())
        }
    };
    let marked = MARKS.iter().find(|(mark, _)| is_set(mark)).map(|&(_, runtime)| runtime);
    marked.or(in_first_pid_namespace().then_some(Runtime::None))
}

pub(crate) fn in_first_pid_namespace() -> bool {
    is_first("pid", FIRST_PID_NAMESPACE) == Some(true)
}
