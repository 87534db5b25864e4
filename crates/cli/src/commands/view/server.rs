//! Just enough HTTP to hand one file to one web page. It never looks at the file system.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::Duration;

const MAX_REQUEST_BYTES: u64 = 64 << 10;
const TIMEOUT: Duration = Duration::from_secs(30);
const CHUNK_BYTES: usize = 1 << 20;

pub struct Server {
    pub file: File,
    /// The only path that is answered.
    pub path: String,
    /// The only site whose scripts may read the answer.
    pub origin: String,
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
        let (method, is_ours) = (words.next().unwrap_or_default(), words.next() == Some(&self.path));
        let (status, length) = match method {
            _ if !is_ours => ("404 Not Found", 0),
            "GET" | "HEAD" => ("200 OK", self.file.metadata()?.len()),
            "OPTIONS" => ("200 OK", 0),
            _ => ("405 Method Not Allowed", 0),
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nContent-Type: application/octet-stream\r\n\
             Access-Control-Allow-Origin: {}\r\nAccess-Control-Allow-Private-Network: true\r\n\
             Cache-Control: no-store\r\nConnection: close\r\n\r\n",
            self.origin
        );
        client.write_all(head.as_bytes())?;
        let mut chunk = Vec::new();
        for offset in (0..length).step_by(CHUNK_BYTES).filter(|_| method == "GET") {
            chunk.resize(CHUNK_BYTES.min((length - offset) as usize), 0);
            self.file.read_exact_at(&mut chunk, offset)?;
            client.write_all(&chunk)?;
        }
        Ok(())
    }
}
