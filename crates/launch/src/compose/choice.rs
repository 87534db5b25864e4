//! Which services record, and the Compose commands that start them.

use std::ffi::OsString;

use anyhow::{Result, bail};

use super::project::{Project, Service};

pub struct Choice<'a> {
    pub services: Vec<&'a Service<'a>>,
    /// Whether `up` names them. Otherwise it starts what the project always starts.
    named: bool,
}

impl<'a> Choice<'a> {
    /// The services that were named, or else those that have a GPU, or seem to want one. No guess is
    /// made unless the list of services `is_complete`.
    pub fn make(
        project: &Project,
        services: &'a [Service<'a>],
        named: &[String],
        is_complete: bool,
    ) -> Result<Self> {
        let all: Vec<&Service<'_>> = services.iter().collect();
        let having = |rule: &dyn Fn(&Service<'_>) -> bool| -> Vec<&Service<'_>> {
            services.iter().filter(|service| rule(service)).collect()
        };
        if let Some(unknown) = named.iter().find(|name| services.iter().all(|service| service.name != *name))
        {
            bail!("there is no service {unknown:?}; the project has {}", names(&all));
        }
        if !named.is_empty() {
            return Ok(Self {
                services: having(&|it| named.iter().any(|name| name == it.name)),
                named: true,
            });
        }
        let mut wanting = having(&|service| service.has_gpu());
        if wanting.is_empty() && is_complete {
            wanting = having(&|service| services.len() == 1 || service.looks_like_cuda());
        }
        let profiles = project.variable("COMPOSE_PROFILES").map(|(list, _)| list).unwrap_or_default();
        let profiles: Vec<&str> = profiles.split(',').map(str::trim).collect();
        let enabled: Vec<&Service<'_>> =
            wanting.iter().copied().filter(|it| it.is_enabled(&profiles)).collect();
        // Naming a service enables its profile, and profiles are often rivals for one GPU.
        match (enabled.len(), wanting.len()) {
            (1.., _) => Ok(Self { services: enabled, named: false }),
            (0, 1) => Ok(Self { services: wanting, named: true }),
            (0, 0) => bail!(
                "no service has a GPU reservation; name the one to profile with `--service NAME` ({})",
                names(&all)
            ),
            (0, _) => bail!(
                "every GPU service is in a profile that is off; name one with `--service NAME` ({}), or set \
                 COMPOSE_PROFILES",
                names(&wanting)
            ),
        }
    }

    /// What follows Compose's own flags, for each command in turn.
    pub fn commands(&self) -> Vec<Vec<OsString>> {
        let idle: Vec<_> = self.services.iter().filter(|service| service.is_idle()).collect();
        let mut up = if idle.is_empty() { vec!["up"] } else { vec!["up", "-d"] };
        if self.named {
            up.extend(self.services.iter().map(|service| service.name));
        }
        let execs = idle.iter().map(|service| vec!["exec", service.name, "COMMAND"]);
        [up].into_iter().chain(execs).map(|words| words.into_iter().map(Into::into).collect()).collect()
    }
}

fn names(services: &[&Service<'_>]) -> String {
    services.iter().take(20).map(|service| service.name).collect::<Vec<_>>().join(", ")
}
