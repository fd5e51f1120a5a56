//! Which moves a queue pair can make, and which attributes go with each.

use super::{AttributeMask as A, QpKind, QpState};
use crate::Error;

/// The attributes that a transport has at all.
fn attributes_of(kind: QpKind) -> A {
    let common = A::PKEY_INDEX | A::SEND_PSN | A::NOTIFY_DRAINED;
    let connected =
        A::PORT | A::ACCESS | A::ADDRESS | A::MTU | A::REMOTE_QPN | A::RECEIVE_PSN | A::ALTERNATE | A::MIGRATION;
    let reliable = A::RESPONDER_RESOURCES
        | A::INITIATOR_DEPTH
        | A::MIN_RNR_TIMER
        | A::ACK_TIMEOUT
        | A::RETRY_COUNT
        | A::RNR_RETRY_COUNT;
    match kind {
        QpKind::Rc => common | connected | reliable,
        QpKind::Uc => common | connected,
        QpKind::Ud => common | A::PORT | A::QKEY,
        QpKind::Smi(_) | QpKind::Gsi(_) => common | A::QKEY,
    }
}

/// What a move needs and what else it takes, of the attributes that the transport has.
fn rule(kind: QpKind, from: QpState, to: QpState) -> Option<(A, A)> {
    use QpState::{Error, Init, Reset, Rtr, Rts, Sqd, Sqe};
    let none = A::empty();
    let admission = A::PORT | A::PKEY_INDEX | A::QKEY | A::ACCESS;
    let receiving = A::ADDRESS | A::MTU | A::REMOTE_QPN | A::RECEIVE_PSN | A::RESPONDER_RESOURCES | A::MIN_RNR_TIMER;
    let retrying = A::ACK_TIMEOUT | A::RETRY_COUNT | A::RNR_RETRY_COUNT | A::INITIATOR_DEPTH;
    let while_running = A::QKEY | A::ACCESS | A::ALTERNATE | A::MIGRATION | A::MIN_RNR_TIMER;
    let while_drained = while_running | retrying | A::PKEY_INDEX | A::ADDRESS | A::RESPONDER_RESOURCES;
    Some(match (from, to) {
        (Reset, Error) => return None,
        (_, Reset | Error) => (none, none),
        (Reset, Init) => (admission, none),
        (Init, Init) => (none, admission),
        (Init, Rtr) => (receiving, A::PKEY_INDEX | A::QKEY | A::ACCESS | A::ALTERNATE),
        (Rtr, Rts) => (A::SEND_PSN | retrying, while_running),
        (Rts | Sqd, Rts) => (none, while_running),
        (Rts, Sqd) => (none, A::NOTIFY_DRAINED),
        (Sqd, Sqd) if kind == QpKind::Rc => (none, while_drained | A::PORT),
        (Sqd, Sqd) => (none, while_drained),
        (Sqe, Rts) if kind != QpKind::Rc => (none, A::QKEY | A::ACCESS),
        _ => return None,
    })
}

/// Refuses a move that is illegal, or that is `given` the wrong attributes.
pub fn check(kind: QpKind, from: QpState, to: QpState, given: A) -> Result<(), Error> {
    let (needed, optional) = rule(kind, from, to).ok_or(Error::IllegalTransition { from, to })?;
    let missing = (needed & attributes_of(kind)) - given;
    let extra = given - ((needed | optional) & attributes_of(kind));
    if !missing.is_empty() {
        return Err(Error::MissingAttributes(missing));
    }
    if extra.is_empty() { Ok(()) } else { Err(Error::ExtraAttributes(extra)) }
}
