//! Interrupt delivery modes.

/// How a device's events reach the CPU. Handlers behave the same in every mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// By MSI-X.
    Message,
    /// By the interrupt pin (INTx), whose line other devices may share.
    Pin,
    /// Without interrupts: the driver's task polls for events every 200 µs.
    Polling,
}

impl Delivery {
    /// Every mode, in order of preference.
    pub const ALL: &[Self] = &[Self::Message, Self::Pin, Self::Polling];
}

impl core::fmt::Display for Delivery {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str(match self {
            Self::Message => "MSI-X",
            Self::Pin => "the interrupt pin",
            Self::Polling => "polling",
        })
    }
}
