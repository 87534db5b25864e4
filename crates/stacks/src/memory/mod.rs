//! Reading a process's memory, at addresses that may be garbage.

mod remote;
mod snapshot;

pub use self::remote::Remote;
pub use self::snapshot::Snapshot;

pub trait Memory {
    /// Fills `into`, or gives `None` if that memory cannot be read.
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()>;

    /// Says that these bytes belong to a frame, and so change as its thread runs.
    #[inline(always)]
    fn note_frame(&mut self, _address: u64, _bytes: u32) {}

    /// The bytes at an offset in a struct.
    #[inline(always)]
    fn bytes<const N: usize>(&mut self, base: u64, offset: u32) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(base.checked_add(offset.into())?, &mut bytes)?;
        Some(bytes)
    }

    #[inline(always)]
    fn word(&mut self, base: u64, offset: u32) -> Option<u64> {
        self.bytes(base, offset).map(u64::from_ne_bytes)
    }

    #[inline(always)]
    fn int(&mut self, base: u64, offset: u32) -> Option<i32> {
        self.bytes(base, offset).map(i32::from_ne_bytes)
    }

    fn vec(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes)?;
        Some(bytes)
    }
}
