//! Unpacking a file on a second thread, while the first parses it.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, Scope};

const CHUNK_BYTES: u64 = 128 << 10;
const CHUNKS_AHEAD: usize = 4;

pub struct ReadAhead {
    chunks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

impl ReadAhead {
    /// The thread ends with the source, or once this is dropped.
    pub fn start<'a>(scope: &'a Scope<'a, '_>, mut source: impl Read + Send + 'a) -> io::Result<Self> {
        let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
        thread::Builder::new().spawn_scoped(scope, move || {
            loop {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
                let outcome = source.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk);
                if chunk.is_empty() && outcome.is_ok() || sender.send(Ok(chunk)).is_err() {
                    return;
                }
                if let Err(error) = outcome {
                    return drop(sender.send(Err(error)));
                }
            }
        })?;
        Ok(Self { chunks, current: Cursor::default() })
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().len() as u64 {
            let Ok(chunk) = self.chunks.recv() else { return Ok(0) };
            self.current = Cursor::new(chunk?);
        }
        self.current.read(buffer)
    }
}
