//! Why the firmware does not carry out a command.

use bareib_hca_layout::CommandStatus;

use crate::pci::Bus;
use crate::{DmaFault, Rule};

pub(crate) type Outcome<T = ()> = Result<T, Refusal>;

pub(crate) enum Refusal {
    /// The driver broke a rule.
    Broken(Rule, String),
    /// There is nothing more to record.
    Status(CommandStatus),
    /// The command never ends.
    Hang,
}

impl From<DmaFault> for Refusal {
    fn from(_: DmaFault) -> Self {
        Self::Status(CommandStatus::INTERNAL_ERROR)
    }
}

impl Refusal {
    /// Records the violation, and gives the status that the driver sees.
    pub fn record(self, bus: &mut Bus, during: impl std::fmt::Debug) -> CommandStatus {
        let (rule, detail) = match self {
            Self::Status(status) => return status,
            Self::Hang => return CommandStatus::INTERNAL_ERROR,
            Self::Broken(rule, detail) => (rule, detail),
        };
        bus.violation(rule, format!("{during:?}: {detail}"));
        match rule {
            Rule::CommandOrder => CommandStatus::BAD_SYSTEM_STATE,
            Rule::ReservedIndex => CommandStatus::BAD_RESOURCE,
            Rule::UnmappedIcm => CommandStatus::ICM_ERROR,
            Rule::Object => CommandStatus::BAD_RESOURCE_STATE,
            Rule::QpTransition => CommandStatus::BAD_QP_STATE,
            _ => CommandStatus::BAD_PARAMETER,
        }
    }
}

/// The refusal for a broken [`Rule`], with a formatted detail.
macro_rules! broken {
    ($rule:ident, $($detail:tt)*) => {
        $crate::card::Refusal::Broken($crate::Rule::$rule, format!($($detail)*))
    };
}

/// Returns that refusal unless the condition holds.
macro_rules! require {
    ($condition:expr, $($refusal:tt)*) => {
        if !$condition {
            return Err(broken!($($refusal)*));
        }
    };
}
