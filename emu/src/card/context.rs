//! A QP's context. The families place its fields differently, but give most of them the same names.

use bareib_hca_layout::{MigrationState, QpOptions, QpState, Service};
use bareib_verbs::layout::Layout;
use bareib_verbs::{Psn, Qpn};

use crate::transport::Attributes;

/// What a context says that is no attribute of the transport.
#[derive(Clone, Copy)]
pub(crate) struct Summary {
    pub qpn: Qpn,
    pub state: QpState,
    pub service: Service,
    pub migration: MigrationState,
    pub pd: u32,
    pub uar: u32,
    pub send_cq: u32,
    pub receive_cq: u32,
    pub srq: Option<u32>,
    pub send_psn: Psn,
    pub receive_psn: Psn,
    pub log_message_size: u8,
}

impl Summary {
    pub fn is_connected(&self) -> bool {
        matches!(self.service, Service::RC | Service::UC)
    }
}

pub(crate) trait Context: Layout + Send {
    type Mailbox: Layout;

    fn unpack(mailbox: &Self::Mailbox) -> (QpOptions, Self);
    fn pack(self) -> Self::Mailbox;
    /// The path in use, and the alternate.
    fn paths(&self) -> [impl Layout; 2];
    fn summary(&self) -> Summary;
    /// What it means to the transport, if its alternate path is loaded and migration is not armed.
    fn attributes(&self) -> Attributes;
    /// Takes the optional attributes that are asked for.
    fn merge(self, wanted: &Self, options: QpOptions) -> Self;
    /// Takes the attributes that only the way to RTR sets.
    fn connect(self, wanted: &Self) -> Self;
    /// Makes the alternate path the one in use.
    fn migrate(self) -> Self;
    fn with_progress(self, state: QpState, migration: MigrationState, psns: (Psn, Psn)) -> Self;
}

/// For each listed option that is set, copies a field with the getter and setter after the arrow.
macro_rules! take {
    ($options:ident: $from:expr => $to:ident; $($option:ident -> $get:ident $set:ident),*) => {
        $(if $options.$option() {
            $to.$set($from.$get());
        })*
    };
}

/// The transport's path for that of a QP or a datagram, without port, P_Key or time-out.
macro_rules! route {
    ($path:expr) => {
        $crate::transport::Path {
            destination: $path.lid(),
            path_bits: $path.path_bits(),
            service_level: $path.service_level(),
            global: $path.global().then(|| $crate::transport::Global {
                destination: $path.gid(),
                source_index: $path.gid_index(),
                hop_limit: $path.hop_limit(),
                traffic_class: $path.traffic_class(),
                flow_label: $path.flow_label(),
            }),
            ..Default::default()
        }
    };
}

/// Implements [`Context`] for the layouts of a family. Its three functions cover where the families differ: the
/// port of a path, a context's RNR retry count, and what is left to take once `merged` has all that both have.
macro_rules! context {
    ($layouts:ident, $port:ident, $rnr_retry:ident, $merge_rest:ident) => {
        const _: () = {
            use bareib_verbs::Psn;
            use bareib_verbs::layout::Layout;
            use $crate::card::{Context, Summary};
            use $crate::transport::{Attributes, Migration, Path, Rights};
            use $layouts::{MigrationState, QpContext, QpMailbox, QpOptions, QpPath, QpState};

            fn path(path: QpPath) -> Path {
                let (pkey_index, ack_timeout) = (path.pkey_index(), path.ack_timeout());
                Path { port: $port(&path), pkey_index, ack_timeout, ..route!(path) }
            }

            impl Context for QpContext {
                type Mailbox = QpMailbox;

                fn unpack(mailbox: &QpMailbox) -> (QpOptions, Self) {
                    (mailbox.options(), mailbox.context())
                }

                fn pack(self) -> QpMailbox {
                    QpMailbox::new().with_context(self)
                }

                fn paths(&self) -> [impl Layout; 2] {
                    [self.path(), self.alternate_path()]
                }

                fn summary(&self) -> Summary {
                    Summary {
                        qpn: self.qpn(),
                        state: self.state(),
                        service: self.service(),
                        migration: self.migration(),
                        pd: self.pd(),
                        uar: self.uar(),
                        send_cq: self.send_cq(),
                        receive_cq: self.receive_cq(),
                        srq: self.uses_srq().then(|| self.srq()),
                        send_psn: self.send_psn(),
                        receive_psn: self.receive_psn(),
                        log_message_size: self.log_message_size(),
                    }
                }

                fn attributes(&self) -> Attributes {
                    let (read, write, atomic) = (self.remote_read(), self.remote_write(), self.remote_atomic());
                    Attributes {
                        path: path(self.path()),
                        alternate: Some(path(self.alternate_path())),
                        migration: Migration::Migrated,
                        remote_qpn: self.remote_qpn(),
                        qkey: self.qkey(),
                        mtu: self.mtu().bytes().unwrap_or(0) as u32,
                        max_message: 1 << self.log_message_size(),
                        retry_count: self.retry_count(),
                        rnr_retry: $rnr_retry(self),
                        min_rnr_timer: self.min_rnr_timer(),
                        initiator_depth: 1 << self.log_initiator_depth(),
                        responder_depth: 1 << self.log_responder_depth(),
                        remote: Rights { read, write, atomic },
                        uses_srq: self.uses_srq(),
                    }
                }

                fn merge(self, wanted: &Self, options: QpOptions) -> Self {
                    let (mut merged, old, new) = (self, self.path(), wanted.path());
                    let kept = new.with_pkey_index(old.pkey_index()).with_ack_timeout(old.ack_timeout());
                    let mut path = if options.path() { kept } else { old };
                    take!(options: new => path;
                                                        pkey_index -> pkey_index set_pkey_index,
                                                        ack_timeout -> ack_timeout set_ack_timeout);
                    take!(options: wanted => merged;
                                                        alternate_path -> alternate_path set_alternate_path,
                                                        migration -> migration set_migration,
                                                        qkey -> qkey set_qkey,
                                                        remote_read -> remote_read set_remote_read,
                                                        remote_write -> remote_write set_remote_write,
                                                        remote_atomic -> remote_atomic set_remote_atomic,
                                                        min_rnr_timer -> min_rnr_timer set_min_rnr_timer,
                                                        retry_count -> retry_count set_retry_count,
                                                        initiator_depth -> log_initiator_depth set_log_initiator_depth,
                                                        responder_depth -> log_responder_depth set_log_responder_depth);
                    $merge_rest(merged.with_path(path), &self, wanted, options)
                }

                fn connect(self, wanted: &Self) -> Self {
                    let sized = self.with_mtu(wanted.mtu()).with_log_message_size(wanted.log_message_size());
                    sized.with_remote_qpn(wanted.remote_qpn())
                }

                fn migrate(self) -> Self {
                    self.with_path(self.alternate_path())
                }

                fn with_progress(self, state: QpState, migration: MigrationState, psns: (Psn, Psn)) -> Self {
                    self.with_state(state).with_migration(migration).with_send_psn(psns.0).with_receive_psn(psns.1)
                }
            }
        };
    };
}
