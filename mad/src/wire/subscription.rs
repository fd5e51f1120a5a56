//! Subscriptions to the subnet's events, and the reports that they bring.

use bareib_verbs::layout::{at, bits};
use bareib_verbs::{Gid, Lid, Qpn, layout};

use super::{Notice, TrapNumber};

layout! {
    /// Which notices a subscriber wants. A field with every bit set matches any.
    pub struct InformInfo[36] {
        /// The port or group that they concern. If zero, the range of LIDs counts.
        gid: Gid = at(0),
        /// The first LID that they concern.
        first_lid: Lid = at(16),
        /// The last, or zero for only the first.
        last_lid: Lid = at(18),
        /// 1 for notices that the specification defines, 0 for a maker's.
        generic: u8 = at(22),
        /// 1 to subscribe, 0 to end the subscription.
        subscribe: u8 = at(23),
        /// Their [`NoticeType`](super::NoticeType).
        kind: u16 = at(24),
        /// What happened.
        trap: TrapNumber = at(26),
        /// The subscriber's queue pair.
        qpn: Qpn = bits(224, 24),
        /// Its longest response time, for [`timeout`](super::timeout).
        response_time: u8 = bits(251, 5),
        /// The issuer's node type.
        producer: u32 = bits(264, 24),
    }

    /// A subscription.
    pub struct InformRecord[60] {
        /// The subscriber's port.
        subscriber: Gid = at(0),
        /// Tells that port's subscriptions apart.
        number: u16 = at(16),
        /// What it wants.
        info: InformInfo = at(24),
    }

    /// A notice as the administrator forwards it.
    pub struct Report[80] {
        /// The notice.
        notice: Notice = at(0),
        /// Within the notice, in traps 64 to 67: the port or group.
        subject: Gid = at(16),
        /// The port that issued it.
        issuer: Gid = at(64),
    }
}

impl InformInfo {
    /// A subscription to `trap`, from any issuer.
    pub fn to(trap: TrapNumber) -> Self {
        let any = Self::new().with_first_lid(Lid::PERMISSIVE).with_kind(u16::MAX).with_producer(u32::MAX);
        any.with_generic(1).with_subscribe(1).with_trap(trap)
    }

    /// Whether it asks for `notice`, which concerns this port or group.
    pub fn covers(&self, notice: &Notice, gid: Gid, lid: Lid) -> bool {
        let (any, first) = (Self::to(TrapNumber::ANY), self.first_lid());
        let is_watched = match self.gid() == Gid::default() {
            true => first == any.first_lid() || (first..=self.last_lid().max(first)).contains(&lid),
            false => self.gid() == gid,
        };
        is_watched
            && self.generic() == u8::from(notice.generic())
            && [any.kind(), notice.kind().0.into()].contains(&self.kind())
            && [any.trap(), notice.trap()].contains(&self.trap())
            && [any.producer(), notice.producer()].contains(&self.producer())
    }
}
