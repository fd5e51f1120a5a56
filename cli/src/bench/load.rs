//! What the initiator asks of a target.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Srp,
    NvmeOf,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Srp => "srp",
            Self::NvmeOf => "nvmeof",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Read,
    /// The target fetches the data by an RDMA read.
    Write,
    /// The data comes in the command's own message.
    WriteInline,
    /// A write, and a flush once that has completed. The pair counts as one I/O.
    WriteFlush,
    /// Reads and writes from 512 bytes to the load's size. A tenth of the commands are flushes and discards.
    Mixed,
}

/// What the target's LUNs are on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Ram,
    /// QEMU's NVMe controller.
    Nvme {
        write_cache: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    pub protocol: Protocol,
    pub operation: Operation,
    pub backing: Backing,
    pub bytes: u64,
    /// The commands in flight, on all connections together.
    pub depth: u64,
    pub connections: u64,
}

impl Load {
    /// 4 KiB at a time from a RAM disk, at depth 32.
    pub const fn new(protocol: Protocol, operation: Operation) -> Self {
        Self { protocol, operation, backing: Backing::Ram, bytes: 4 << 10, depth: 32, connections: 1 }
    }

    pub const fn at_depth(self, depth: u64) -> Self {
        Self { depth, ..self }
    }

    pub const fn long(self) -> Self {
        Self { bytes: 128 << 10, ..self }
    }

    pub const fn on_nvme(self) -> Self {
        Self { backing: Backing::Nvme { write_cache: false }, ..self }
    }

    pub const fn over(self, connections: u64) -> Self {
        Self { connections, ..self }
    }

    /// The commands of a sample: fewer if each takes long, and enough to come to every connection.
    pub fn count(&self) -> u64 {
        let usual = if self.bytes > 4 << 10 || self.depth == 1 { 512 } else { 2048 };
        (8 * self.connections).max(usual)
    }
}

/// As the initiator's console takes it.
impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operation = match self.operation {
            Operation::Read => "read",
            Operation::Write => "write",
            Operation::WriteInline => "write_inline",
            Operation::WriteFlush => "write_flush",
            Operation::Mixed => "mixed",
        };
        write!(f, "{} {operation} {} {} {}", self.protocol, self.bytes, self.depth, self.connections)
    }
}
