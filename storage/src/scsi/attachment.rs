//! Tells a SCSI device that a host has created during this boot from one that it kept from an earlier boot.
//!
//! A temporary LUN is served only to the first kind. SRP's login does not distinguish them, and Linux's `sd` never
//! compares a LUN's identity again, so the evidence is the order of a session's commands:
//!
//! - A new login starts at once with a standard INQUIRY or REPORT LUNS. Any other session is a reconnection, which
//!   attaches nothing: `sg_inq` and a rescan of an idle stale device look like the creation of a new one.
//! - A new device starts with a standard INQUIRY, and has READ CAPACITY before its first medium access.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8};

use super::command::Kind;
use crate::lun_set::LunSet;

// The states of a LUN.
const UNSEEN: u8 = 0;
/// Its first command was a standard INQUIRY.
const PROBED: u8 = 1;
const ATTACHED: u8 = 2;
/// This session can no longer attach it.
const STALE: u8 = 3;

// The states of a session.
const AWAITING_SCAN: u8 = 0;
/// The time for a new login's first command has passed.
const SCAN_OVERDUE: u8 = 1;
const NEW_LOGIN: u8 = 2;
const RECONNECTION: u8 = 3;

/// What a host has shown during this boot. Its later sessions inherit it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ScanProgress {
    has_new_login: bool,
    attached: LunSet,
}

/// The state of one session.
pub struct Attachment {
    session: AtomicU8,
    luns: [AtomicU8; 256],
    has_logged_event: AtomicBool,
}

impl Attachment {
    pub(super) const fn new() -> Self {
        Self {
            session: AtomicU8::new(AWAITING_SCAN),
            luns: [const { AtomicU8::new(UNSEEN) }; _],
            has_logged_event: AtomicBool::new(false),
        }
    }

    pub(super) fn initialize(&self, progress: ScanProgress) {
        self.session.store(if progress.has_new_login { NEW_LOGIN } else { AWAITING_SCAN }, Relaxed);
        for (state, lun) in self.luns.iter().zip(0..=u8::MAX) {
            state.store(if progress.attached.contains(lun) { ATTACHED } else { UNSEEN }, Relaxed);
        }
        self.has_logged_event.store(false, Relaxed);
    }

    pub fn get_progress(&self) -> ScanProgress {
        let attached = (0..=u8::MAX).filter(|lun| self.is_attached(*lun)).collect();
        ScanProgress { has_new_login: self.session.load(Relaxed) == NEW_LOGIN, attached }
    }

    /// Sets whether a first command would come too late for a new login. It has no effect after the first command.
    pub fn set_scan_overdue(&self, is_overdue: bool) {
        let (old, new) = if is_overdue { (AWAITING_SCAN, SCAN_OVERDUE) } else { (SCAN_OVERDUE, AWAITING_SCAN) };
        let _ = self.session.compare_exchange(old, new, Relaxed, Relaxed);
    }

    #[inline(always)]
    pub(super) fn is_attached(&self, lun: u8) -> bool {
        self.luns[usize::from(lun)].load(Relaxed) == ATTACHED
    }

    /// Records a command to `lun`, and returns whether the host's device for that LUN may be stale.
    pub(super) fn record_command(&self, lun: u8, kind: Option<Kind>, is_standard_inquiry: bool) -> bool {
        let starts_scan = is_standard_inquiry || kind == Some(Kind::ReportLuns);
        let session = update_state(&self.session, |state| match state {
            AWAITING_SCAN if starts_scan => NEW_LOGIN,
            AWAITING_SCAN | SCAN_OVERDUE => RECONNECTION,
            _ => state,
        });
        let state = update_state(&self.luns[usize::from(lun)], |state| match (state, kind) {
            _ if session != NEW_LOGIN => STALE,
            (ATTACHED | STALE, _) | (_, Some(Kind::ReportLuns)) => state,
            _ if is_standard_inquiry => PROBED,
            (UNSEEN, _) => STALE,
            (_, Some(Kind::ReadCapacity)) => ATTACHED,
            (_, Some(kind)) if kind.needs_medium() && kind != Kind::TestUnitReady => STALE,
            _ => state,
        });
        state == STALE
    }

    /// Returns `true` once per session.
    pub(super) fn should_log_event(&self) -> bool {
        !self.has_logged_event.swap(true, Relaxed)
    }
}

/// Applies `get_next` atomically, and returns the new state.
fn update_state(state: &AtomicU8, get_next: impl Fn(u8) -> u8) -> u8 {
    let (Ok(old) | Err(old)) = state.fetch_update(Relaxed, Relaxed, |old| Some(get_next(old)));
    get_next(old)
}
