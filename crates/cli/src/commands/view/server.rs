//! Just enough HTTP to serve one page and one file. It never looks at the file system.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

const MAX_REQUEST_BYTES: u64 = 64 << 10;
const TIMEOUT: Duration = Duration::from_secs(30);
const CHUNK_BYTES: usize = 1 << 20;

pub struct Server {
    pub file: File,
    /// The page's path, which ends in a slash. Nothing outside it is answered.
    pub folder: String,
    /// The file's name in that folder.
    pub name: String,
    pub page: String,
    pub progress: Arc<Progress>,
}

#[derive(Default)]
pub struct Progress {
    pub is_opened: AtomicBool,
    /// Perfetto has the trace, or somebody has downloaded it.
    pub is_taken: AtomicBool,
}

impl Server {
    /// Browsers open connections that they may never use, so each has a thread.
    pub fn run(&self, listener: &TcpListener) {
        thread::scope(|scope| {
            for client in listener.incoming() {
                let answering = client.and_then(|client| {
                    thread::Builder::new().spawn_scoped(scope, move || self.answer(&client))
                });
                if answering.is_err() {
                    // Out of descriptors or threads, until some connection ends.
                    thread::sleep(Duration::from_millis(100));
                }
            }
        });
    }

    fn answer(&self, mut client: &TcpStream) -> io::Result<()> {
        client.set_read_timeout(Some(TIMEOUT))?;
        let mut lines = BufReader::new(client.take(MAX_REQUEST_BYTES)).lines();
        let request = lines.next().transpose()?.unwrap_or_default();
        // Closing with headers unread would reset the connection.
        while lines.next().transpose()?.is_some_and(|header| !header.is_empty()) {}
        let mut words = request.split(' ');
        let method = words.next().unwrap_or_default();
        let inside = words.next().and_then(|path| path.strip_prefix(&self.folder));
        let mut head = |status: &str, kind: &str, length: u64| {
            let head = format!(
                "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nContent-Type: {kind}\r\n\
         Referrer-Policy: no-referrer\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n"
            );
            client.write_all(head.as_bytes())
        };
        match (method, inside) {
            ("GET", Some("")) => {
                self.progress.is_opened.store(true, Relaxed);
                head("200 OK", "text/html; charset=utf-8", self.page.len() as u64)?;
                return client.write_all(self.page.as_bytes());
            }
            ("POST", Some("taken")) => {
                self.progress.is_taken.store(true, Relaxed);
                return head("200 OK", "text/plain", 0);
            }
            ("GET" | "HEAD", Some(name)) if name == self.name => self.progress.is_taken.store(true, Relaxed),
            // The page's own request. It says when Perfetto has taken the trace.
            ("GET", Some("trace")) => {}
            _ => return head("404 Not Found", "text/plain", 0),
        }
        let length = self.file.metadata()?.len();
        head("200 OK", "application/octet-stream", length)?;
        let mut chunk = Vec::new();
        for offset in (0..length).step_by(CHUNK_BYTES).filter(|_| method == "GET") {
            chunk.resize(CHUNK_BYTES.min((length - offset) as usize), 0);
            self.file.read_exact_at(&mut chunk, offset)?;
            client.write_all(&chunk)?;
        }
        Ok(())
    }
}
