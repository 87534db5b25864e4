//! Whether a client's engine is on another machine, whose files are not ours.

use std::net::IpAddr;

use serde_json::Value;

use super::line::Line;
use super::{helper, wrappers};

/// The engine's host, if it is not this one.
pub fn remote_host(line: &Line) -> Option<String> {
    let address = match line.name() {
        // containerd has only a socket.
        "nerdctl" => None,
        name if name.starts_with("podman") => of_podman(line),
        _ if line.tool.has_engine() => of_docker(line),
        _ => None,
    };
    let host = host_of(address.as_deref()?)?;
    if !is_this_host(host) {
        return Some(host.to_owned());
    }
    // A port of this host may be a tunnel's near end.
    let field = if line.name().starts_with("podman") { "{{.Host.Hostname}}" } else { "{{.Name}}" };
    helper::answer(&helper::engine_client(line), &["info", "--format", field])
        .filter(|name| !is_this_host(name))
}

fn of_docker(line: &Line) -> Option<String> {
    if let Some(address) = line.values("-H --host", true).last() {
        return Some(address.to_owned());
    }
    // The client knows which of its flags, variables and settings wins. This does not reach the engine.
    let question = ["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"];
    helper::answer(&helper::engine_client(line), &question)
        .or_else(|| wrappers::variable(&line.wrappers, "DOCKER_HOST"))
}

fn of_podman(line: &Line) -> Option<String> {
    let flag = |names| line.values(names, true).last().map(str::to_owned);
    let variable = |name| wrappers::variable(&line.wrappers, name);
    let named = flag("-c --connection").or_else(|| variable("CONTAINER_CONNECTION"));
    let mut address = flag("--url");
    if address.is_none() && named.is_none() {
        address = variable("CONTAINER_HOST");
    }
    if address.is_some() {
        return address;
    }
    let client = helper::engine_client(line);
    let listed = helper::answer(&client, &["system", "connection", "list", "--format", "json"])?;
    let connections: Vec<Value> = serde_json::from_str(&listed).ok()?;
    let connection = connections.iter().find(|connection| match &named {
        Some(name) => connection["Name"] == **name,
        None => connection["Default"] == true,
    })?;
    // Settings can make a client remote too. Only a local one has this command.
    let is_remote = named.is_some()
        || helper::answer(&client, &["--help"]).is_some_and(|help| !help.contains("\n  unshare "));
    if !is_remote {
        return None;
    }
    connection["URI"].as_str().map(str::to_owned)
}

/// `None` for a socket. Docker reads an address with no scheme as TCP.
fn host_of(address: &str) -> Option<&str> {
    let rest = match address.split_once("://") {
        Some(("ssh" | "tcp" | "http" | "https", rest)) => rest,
        Some(_) => return None,
        None => address,
    };
    let authority = rest.split('/').next()?;
    let host = authority.rsplit('@').next()?;
    match host.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => host.split(':').next(),
    }
}

fn is_this_host(host: &str) -> bool {
    let is_loopback = host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified());
    let own = rustix::system::uname();
    is_loopback || ["", "localhost"].contains(&host) || own.nodename().to_bytes() == host.as_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_that_names_another_host_is_remote() {
        let remote = |address| host_of(address).filter(|host| !is_this_host(host));
        for address in ["far:2375", "far", "tcp://far:2376/path", "ssh://me@far:22/run/user/1/podman.sock"] {
            assert_eq!(remote(address), Some("far"), "{address}");
        }
        assert_eq!(remote("tcp://[2001:db8::1]:2375"), Some("2001:db8::1"));
        for address in
            ["unix:///a.sock", "/a.sock", "fd://", ":2375", "127.0.0.2:1", "tcp://[::1]:1", "localhost"]
        {
            assert_eq!(remote(address), None, "{address}");
        }
    }
}
