//! The page of `warplight view`. It fetches the trace from its own origin and posts it to Perfetto's page, which
//! browsers do not let fetch from loopback.

use askama::Template;

#[derive(Template)]
#[template(path = "view.html")]
struct ViewPage<'a> {
    address: &'a str,
    origin: &'a str,
    name: &'a str,
}

/// `address` and `origin` are those of Perfetto's page, and `name` is the trace's.
pub fn html(address: &str, origin: &str, name: &str) -> String {
    ViewPage { address, origin, name }.to_string()
}
