//! The register through which the firmware wants the machine reset.

use super::{Field, PORT_SPACE, table};
use crate::memory::{self, Access};

const FADT_FLAGS: Field = Field(112, 4);
const HAS_RESET_REGISTER: u64 = 1 << 10;
const FADT_RESET_SPACE: Field = Field(116, 1);
const FADT_RESET_ADDRESS: Field = Field(120, 8);
const FADT_RESET_VALUE: Field = Field(128, 1);
const MEMORY_SPACE: u64 = 0;

/// A byte's place, and the value that resets the machine.
#[derive(Clone, Copy)]
pub(crate) enum ResetRegister {
    Port(u16, u8),
    /// It is mapped.
    Memory(u64, u8),
}

pub(crate) fn reset_register() -> Option<ResetRegister> {
    let fadt = table(b"FACP");
    FADT_FLAGS.of(fadt).filter(|flags| flags & HAS_RESET_REGISTER != 0)?;
    let (address, value) = (FADT_RESET_ADDRESS.nonzero(fadt)?, FADT_RESET_VALUE.of(fadt)? as u8);
    match FADT_RESET_SPACE.of(fadt)? {
        PORT_SPACE => Some(ResetRegister::Port(address.try_into().ok()?, value)),
        MEMORY_SPACE => {
            memory::map(address..address.checked_add(1)?, Access::Device).ok()?;
            Some(ResetRegister::Memory(address, value))
        }
        _ => None,
    }
}
