//! A queue pair's attributes in the card's terms, and back.

use bareib_hca::{address_of, attributes, status_of, with_address, with_transition};
use bareib_mlx4_layout::{QpContext, QpMailbox, QpPath};
use bareib_verbs::driver::Transition;
use bareib_verbs::{Address, PortNumber, QpKind, QpState, QpStatus};

use crate::rate::Rates;

fn on_port(port: PortNumber, schedule: u8) -> QpPath {
    QpPath::new().with_schedule(schedule).with_second_port(port.0 == 2)
}

fn encode_path(address: &Address, rates: Rates) -> QpPath {
    with_address!(on_port(address.port, QpPath::DATA_SCHEDULE), address).with_static_rate(rates.field(address.rate.0))
}

fn decode_path(path: &QpPath) -> Address {
    address_of!(path, PortNumber(1 + u8::from(path.second_port())), Rates::rate(path.static_rate()))
}

/// The mailbox for a move of the queue pair whose unchanging fields are in `context`.
pub fn encode(context: QpContext, kind: QpKind, transition: &Transition, rates: Rates) -> QpMailbox {
    let (Transition { from, to, port, .. }, set) = (*transition, &transition.attributes);
    let becomes_ready = (from, to) == (QpState::Init, QpState::Rtr);
    let changes_port = (from, to) == (QpState::Sqd, QpState::Sqd) && set.port.is_some();
    let path = match (set.address, kind) {
        (Some(address), _) => encode_path(&address, rates),
        (None, QpKind::Smi(_)) if becomes_ready => on_port(port, QpPath::QP0_SCHEDULE),
        (None, _) if becomes_ready || changes_port => on_port(port, QpPath::DATA_SCHEDULE),
        (None, _) => QpPath::new(),
    };
    let path = path.with_counter(if becomes_ready { QpPath::NO_COUNTER } else { 0 });
    let alternate = set.alternate.map(|path| encode_path(&path.address, rates)).unwrap_or_default();
    let context =
        with_transition!(context, transition, path, alternate).with_rnr_retry(set.rnr_retry_count.unwrap_or(0));
    let options = attributes::options(set).with_schedule(set.address.is_some() || changes_port);
    QpMailbox::new().with_options(options).with_context(context)
}

/// What the card's answer says of a queue pair of `kind`.
pub fn decode(context: &QpContext, kind: QpKind) -> QpStatus {
    status_of!(context, kind, context.rnr_retry(), decode_path)
}
