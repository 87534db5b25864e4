//! Choosing the one launcher of a job that samples a host's GPUs.
//!
//! It is whoever holds an abstract socket, and the others send it their GPUs. The kernel frees the name when its holder
//! ends, and then another takes over.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use std::os::unix::net::{SocketAddr, UnixDatagram};

use warplight_log::contact::abstract_address;
use warplight_report::Run;

pub struct Election {
    address: SocketAddr,
    held: Option<UnixDatagram>,
}

impl Election {
    pub fn new(run: &Run, report: &std::path::Path) -> io::Result<Self> {
        let mut hasher = DefaultHasher::new();
        let uid = rustix::process::getuid().as_raw();
        (uid, &run.host, run.job.as_ref().unwrap_or(&run.id), report).hash(&mut hasher);
        let address = abstract_address(&format!("warplight-nvml-{:x}", hasher.finish()))?;
        Ok(Self { address, held: None })
    }

    /// Gives the GPUs that this launcher is to sample, as far as it has just heard. `own` are those of its processes.
    pub fn share(&mut self, own: &[u128]) -> io::Result<Vec<u128>> {
        if self.held.is_none() {
            match UnixDatagram::bind_addr(&self.address) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    return self.send(own).map(|()| Vec::new());
                }
                bound => self.held.insert(bound?).set_nonblocking(true)?,
            }
        }
        let (mut all, mut message) = (own.to_vec(), [0; 1024]);
        while let Some(Ok(length)) = self.held.as_ref().map(|socket| socket.recv(&mut message))
            && all.len() < message.len()
        {
            all.extend(message[..length].as_chunks().0.iter().copied().map(u128::from_be_bytes));
        }
        Ok(all)
    }

    /// A message that finds no room is sent again next time.
    fn send(&self, own: &[u128]) -> io::Result<()> {
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        let message: Vec<u8> = own.iter().flat_map(|uuid| uuid.to_be_bytes()).collect();
        let _ = socket.send_to_addr(&message, &self.address);
        Ok(())
    }
}
