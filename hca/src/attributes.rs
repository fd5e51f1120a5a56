//! A queue pair's attributes in the cards' terms, and back.
//!
//! The families' contexts and paths have the same fields in different places, so the fields are set
//! and read by macros that take either layout.

use bareib_hca_layout::{self as layout, MigrationState, QpOptions, Service};
#[doc(hidden)]
pub use bareib_verbs as verbs;
use bareib_verbs::{Access, Migration, QpAttributes, QpKind, QpState, QpStatus};

const STATES: [(QpState, layout::QpState); 8] = [
    (QpState::Reset, layout::QpState::RESET),
    (QpState::Init, layout::QpState::INIT),
    (QpState::Rtr, layout::QpState::RTR),
    (QpState::Rts, layout::QpState::RTS),
    (QpState::Sqd, layout::QpState::SQD),
    (QpState::Sqd, layout::QpState::SQ_DRAINING),
    (QpState::Sqe, layout::QpState::SQ_ERROR),
    (QpState::Error, layout::QpState::ERROR),
];

/// The card's code for a transport.
pub fn service(kind: QpKind) -> Service {
    match kind {
        QpKind::Rc => Service::RC,
        QpKind::Uc => Service::UC,
        QpKind::Ud => Service::UD,
        QpKind::Smi(_) | QpKind::Gsi(_) => Service::MLX,
    }
}

#[doc(hidden)]
pub fn state(state: QpState) -> layout::QpState {
    STATES.iter().find(|(known, _)| *known == state).map(|(_, raw)| *raw).unwrap_or_default()
}

#[doc(hidden)]
pub fn migration(migration: Option<Migration>) -> MigrationState {
    match migration {
        None | Some(Migration::Migrated) => MigrationState::MIGRATED,
        Some(Migration::Rearm) => MigrationState::REARM,
        Some(Migration::Armed) => MigrationState::ARMED,
    }
}

/// The options that both families take for the attributes that are `set`.
pub fn options(set: &QpAttributes) -> QpOptions {
    QpOptions::new()
        .with_path(set.address.is_some())
        .with_pkey_index(set.pkey_index.is_some())
        .with_ack_timeout(set.ack_timeout.is_some())
        .with_alternate_path(set.alternate.is_some())
        .with_migration(set.migration.is_some())
        .with_qkey(set.qkey.is_some())
        .with_retry_count(set.retry_count.is_some())
        .with_rnr_retry(set.rnr_retry_count.is_some())
        .with_min_rnr_timer(set.min_rnr_timer.is_some())
        .with_initiator_depth(set.initiator_depth.is_some())
        .with_responder_depth(set.responder_resources.is_some())
        .with_remote_read(set.access.is_some())
        .with_remote_write(set.access.is_some())
        .with_remote_atomic(set.access.is_some())
}

#[doc(hidden)]
pub fn status(
    raw: (layout::QpState, MigrationState),
    [read, write, atomic]: [bool; 3],
    kind: QpKind,
    mut attributes: QpAttributes,
) -> QpStatus {
    if kind.is_connected() {
        let rights = [(Access::REMOTE_READ, read), (Access::REMOTE_WRITE, write), (Access::REMOTE_ATOMIC, atomic)];
        attributes.access = Some(rights.into_iter().filter(|(_, granted)| *granted).map(|(right, _)| right).collect());
        attributes.migration = Some(match raw.1 {
            MigrationState::ARMED => Migration::Armed,
            MigrationState::REARM => Migration::Rearm,
            _ => Migration::Migrated,
        });
    }
    let state = STATES.iter().find(|(_, known)| *known == raw.0).map_or(QpState::Error, |(state, _)| *state);
    QpStatus { state, draining: raw.0 == layout::QpState::SQ_DRAINING, attributes, ..QpStatus::default() }
}

/// A path or datagram segment with all of an address but its port and rate.
#[macro_export]
macro_rules! with_address {
    ($path:expr, $address:expr) => {{
        let address: &$crate::attributes::verbs::Address = $address;
        let route = address.global.unwrap_or_default();
        $path
            .with_service_level(address.service_level)
            .with_lid(address.lid)
            .with_path_bits(address.path_bits)
            .with_global(address.global.is_some())
            .with_gid(route.destination)
            .with_gid_index(route.source_index)
            .with_hop_limit(route.hop_limit)
            .with_traffic_class(route.traffic_class)
            .with_flow_label(route.flow_label)
    }};
}

/// The address in a path, given its port and rate.
#[macro_export]
macro_rules! address_of {
    ($path:ident, $port:expr, $rate:expr) => {
        $crate::attributes::verbs::Address {
            port: $port,
            lid: $path.lid(),
            service_level: $path.service_level(),
            path_bits: $path.path_bits(),
            rate: $crate::attributes::verbs::Rate($rate),
            global: $path.global().then(|| $crate::attributes::verbs::GlobalRoute {
                destination: $path.gid(),
                source_index: $path.gid_index(),
                hop_limit: $path.hop_limit(),
                traffic_class: $path.traffic_class(),
                flow_label: $path.flow_label(),
            }),
        }
    };
}

/// A context with all that a transition sets, but for the count of RNR retries.
///
/// It is given the primary `path` and the `alternate` one, which need no P_Key or time-out yet.
#[macro_export]
macro_rules! with_transition {
    ($context:ident, $transition:ident, $path:expr, $alternate:expr) => {{
        use $crate::attributes::verbs::Access;
        let set = &$transition.attributes;
        let access = set.access.unwrap_or_default();
        let (pkey_index, ack_timeout) = set.alternate.map_or((0, 0), |path| (path.pkey_index as u8, path.ack_timeout));
        $context
            .with_state($crate::attributes::state($transition.to))
            .with_migration($crate::attributes::migration(set.migration))
            .with_path(
                $path.with_pkey_index(set.pkey_index.unwrap_or(0) as u8).with_ack_timeout(set.ack_timeout.unwrap_or(0)),
            )
            .with_alternate_path($alternate.with_pkey_index(pkey_index).with_ack_timeout(ack_timeout))
            .with_mtu(set.mtu.unwrap_or($context.mtu()))
            .with_remote_qpn(set.remote_qpn.unwrap_or_default())
            .with_qkey(set.qkey.unwrap_or_default())
            .with_send_psn(set.send_psn.unwrap_or_default())
            .with_receive_psn(set.receive_psn.unwrap_or_default())
            .with_retry_count(set.retry_count.unwrap_or(0))
            .with_min_rnr_timer(set.min_rnr_timer.unwrap_or(0))
            // The card counts in powers of two. A responder may offer more than it promised, but an
            // initiator must never ask for more.
            .with_log_initiator_depth(set.initiator_depth.unwrap_or(0).max(1).ilog2() as u8)
            .with_log_responder_depth(set.responder_resources.unwrap_or(0).next_power_of_two().ilog2() as u8)
            .with_remote_read(access.contains(Access::REMOTE_READ))
            .with_remote_write(access.contains(Access::REMOTE_WRITE))
            .with_remote_atomic(access.contains(Access::REMOTE_ATOMIC))
    }};
}

/// What a context says of a queue pair of `kind`, given its RNR retries and what turns a path into an address.
#[macro_export]
macro_rules! status_of {
    ($context:ident, $kind:ident, $rnr_retry:expr, $address:ident) => {{
        use $crate::attributes::verbs::{AlternatePath, QpAttributes, QpKind};
        let (path, alternate) = ($context.path(), $context.alternate_path());
        let (connected, reliable) = ($kind.is_connected(), $kind == QpKind::Rc);
        let attributes = QpAttributes {
            port: Some($address(&path).port),
            pkey_index: Some(path.pkey_index().into()),
            send_psn: Some($context.send_psn()),
            qkey: (!connected).then(|| $context.qkey()),
            address: connected.then(|| $address(&path)),
            mtu: connected.then(|| $context.mtu()),
            remote_qpn: connected.then(|| $context.remote_qpn()),
            receive_psn: connected.then(|| $context.receive_psn()),
            alternate: (connected && alternate.lid().0 != 0).then(|| AlternatePath {
                address: $address(&alternate),
                pkey_index: alternate.pkey_index().into(),
                ack_timeout: alternate.ack_timeout(),
            }),
            responder_resources: reliable.then(|| 1 << $context.log_responder_depth()),
            initiator_depth: reliable.then(|| 1 << $context.log_initiator_depth()),
            min_rnr_timer: reliable.then(|| $context.min_rnr_timer()),
            ack_timeout: reliable.then(|| path.ack_timeout()),
            retry_count: reliable.then(|| $context.retry_count()),
            rnr_retry_count: reliable.then(|| $rnr_retry),
            ..QpAttributes::default()
        };
        let rights = [$context.remote_read(), $context.remote_write(), $context.remote_atomic()];
        $crate::attributes::status(($context.state(), $context.migration()), rights, $kind, attributes)
    }};
}
