//! The requests of one I/O queue pair, from submission until their results are collected.
//!
//! ```text
//! free ──► Submitted ──► finished ──► free
//!   │        │   ▲          ▲
//!   │  reset ▼   │ resume   │ timeout, or controller failure
//!   └──────► Pending ───────┘
//! ```

use core::mem::take;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use bareib_block::{Bytes, DiskError, Request, Tag, Watcher};
use bareib_nvme_layout::{Completion, IoOpcode, Status};
use bareib_platform::dma::{Array, Memory};
use bareib_platform::time::{Duration, Instant};
use bareib_platform::{Platform, Registers, Wait};

use crate::Error;
use crate::command::{CacheEffect, CommandEncoder, IoCommand, PRP_LIST_BYTES, translate_error};
use crate::ring::Ring;

/// A CID is a slot index below this value, plus a generation in the higher bits. The generation changes with each use
/// of the slot, which exposes a duplicate completion.
pub const MAX_SLOTS: u16 = 1024;
/// The maximum number of requests of one channel.
pub const MAX_CHANNEL_DEPTH: usize = 256;
/// Ends a list of slots. It is out of bounds, so one comparison checks for both.
const NO_SLOT: u16 = u16::MAX;
/// The first submission and one retry.
const MAX_SUBMISSIONS: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum SlotState {
    /// On its channel's free list or finished list.
    Idle,
    /// Waiting for the controller to restart. The controller cannot access its memory.
    Pending,
    /// In the SQ or in the controller, which may access its memory.
    Submitted,
}

struct Slot {
    command: IoCommand,
    result: Result<(), DiskError>,
    /// For a flush: its sequence number among the controller's flushes, from 1.
    flush_sequence: u64,
    /// The first watchdog tick after the request was accepted. The data path reads no clock.
    accepted_at: Instant,
    /// The same for its latest submission to the controller.
    submitted_at: Instant,
    cid: u16,
    tag: Tag,
    /// The next slot on the free list or finished list.
    next: u16,
    channel_index: u8,
    cache_effect: CacheEffect,
    state: SlotState,
    /// How many of its submissions a reset has aborted.
    abort_count: u8,
    /// Whether `accepted_at` and `submitted_at` belong to the current request.
    has_timestamps: bool,
}

impl Slot {
    fn set_missing_timestamps(&mut self, now: Instant) {
        if !self.has_timestamps {
            self.has_timestamps = true;
            self.accepted_at = now;
            self.submitted_at = now;
        }
    }
}

/// Which flushes cover a namespace's completed writes, by sequence number.
#[derive(Clone, Copy, Default)]
pub struct FlushProgress {
    /// The first flush, on any queue, that covers every completed write.
    pub required: u64,
    /// The highest flush that has succeeded.
    pub completed: u64,
}

/// One CPU's path to one namespace. It owns a fixed set of slots, so that no channel can starve another.
struct Channel {
    watcher: Option<&'static dyn Watcher>,
    cpu: usize,
    free_head: u16,
    finished_head: u16,
    /// Valid only if `finished_head` is a slot.
    finished_tail: u16,
    flush_progress: FlushProgress,
}

impl Channel {
    /// Appends slot `index` to the finished list.
    #[inline(always)]
    fn push_finished(&mut self, slots: &mut [Slot], index: u16, result: Result<(), DiskError>) {
        let slot = &mut slots[usize::from(index)];
        slot.state = SlotState::Idle;
        slot.result = result;
        slot.next = NO_SLOT;
        if self.finished_head == NO_SLOT {
            self.finished_head = index;
        } else {
            slots[usize::from(self.finished_tail)].next = index;
        }
        self.finished_tail = index;
    }
}

/// The limits that the watchdog applies to requests.
#[derive(Clone, Copy)]
pub struct TimeLimits {
    /// From a submission until the controller is reset.
    pub command_timeout: Duration,
    /// From acceptance until a pending request fails instead of being submitted.
    pub pending_timeout: Duration,
    /// From acceptance until a submitted request is taken back from the controller.
    pub request_timeout: Duration,
}

/// A submitted command that has exceeded a time limit.
#[derive(Clone, Copy)]
pub struct OverdueCommand {
    pub cid: u16,
    pub opcode: IoOpcode,
    /// Whether it has exceeded [`TimeLimits::request_timeout`].
    pub is_expired: bool,
}

pub struct RequestTable {
    slots: Array<Slot>,
    channels: Array<Channel>,
    /// [`PRP_LIST_BYTES`] for each slot.
    prp_lists: Bytes,
    /// The number of flushes that the controller has been given, on any queue.
    flush_count: &'static AtomicU64,
    /// The number of slots that are pending or submitted.
    outstanding_count: u16,
    has_succeeded: bool,
}

impl RequestTable {
    /// Allocates `depth` slots for each of `channel_count` channels. `get_cpu` maps a channel's index to its CPU.
    pub fn new(
        wait: Wait,
        platform: &impl Platform,
        channel_count: usize,
        depth: usize,
        get_cpu: impl Fn(usize) -> usize,
        flush_count: &'static AtomicU64,
    ) -> Result<Self, Error> {
        let slot_count = channel_count * depth;
        assert!(slot_count <= MAX_SLOTS.into(), "{slot_count} slots do not fit in a CID");
        let create_slot = |index: usize| Slot {
            command: IoCommand::default(),
            result: Ok(()),
            flush_sequence: 0,
            accepted_at: Instant::ZERO,
            submitted_at: Instant::ZERO,
            cid: index as u16,
            tag: Tag(0),
            next: if (index + 1).is_multiple_of(depth) { NO_SLOT } else { index as u16 + 1 },
            channel_index: (index / depth) as u8,
            cache_effect: CacheEffect::None,
            state: SlotState::Idle,
            abort_count: 0,
            has_timestamps: false,
        };
        let create_channel = |index| Channel {
            watcher: None,
            cpu: get_cpu(index),
            free_head: (index * depth) as u16,
            finished_head: NO_SLOT,
            finished_tail: NO_SLOT,
            flush_progress: FlushProgress::default(),
        };
        Ok(Self {
            slots: Array::new(wait, platform, slot_count, create_slot)?,
            channels: Array::new(wait, platform, channel_count, create_channel)?,
            prp_lists: Memory::new(wait, platform, slot_count * PRP_LIST_BYTES)?.leak(),
            flush_count,
            outstanding_count: 0,
            has_succeeded: false,
        })
    }

    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn channel_count(&self) -> usize {
        self.channels.len()
    }

    pub fn is_idle(&self) -> bool {
        self.outstanding_count == 0
    }

    pub fn set_watcher(&mut self, channel_index: usize, watcher: &'static dyn Watcher) {
        self.channels[channel_index].watcher = Some(watcher);
    }

    /// Returns a channel's watcher and CPU, if it has finished requests.
    #[inline]
    pub fn get_watcher_to_notify(&self, channel_index: usize) -> Option<(&'static dyn Watcher, usize)> {
        let channel = self.channels.get(channel_index).filter(|channel| channel.finished_head != NO_SLOT)?;
        Some((channel.watcher?, channel.cpu))
    }

    /// Puts `request` in a free slot, and in `ring` if there is one. Returns false if the channel is full.
    #[inline(always)]
    pub fn accept_request(
        &mut self,
        channel_index: usize,
        tag: Tag,
        request: &Request,
        encoder: CommandEncoder,
        ring: Option<&mut Ring<impl Registers>>,
    ) -> bool {
        let channel = &mut self.channels[channel_index];
        let index = usize::from(channel.free_head);
        let Some(slot) = self.slots.get_mut(index) else { return false };
        channel.free_head = slot.next;
        self.outstanding_count += 1;
        slot.cid = slot.cid.wrapping_add(MAX_SLOTS);
        slot.tag = tag;
        slot.abort_count = 0;
        slot.has_timestamps = false;
        let get_prp_list = || self.prp_lists.part(index * PRP_LIST_BYTES, PRP_LIST_BYTES);
        let (command, cache_effect) = encoder.encode_request(request, slot.cid, get_prp_list);
        slot.command = command;
        slot.cache_effect = cache_effect;
        if cache_effect == CacheEffect::Flush {
            slot.flush_sequence = self.flush_count.fetch_add(1, Relaxed) + 1;
        }
        if let Some(ring) = ring {
            slot.state = SlotState::Submitted;
            command.write_to(ring.push_entry());
        } else {
            slot.state = SlotState::Pending;
        }
        true
    }

    /// Finishes the request that `completion` names. Returns false if no submitted command has its CID.
    #[inline(always)]
    pub fn complete_command(&mut self, completion: &Completion) -> bool {
        let index = completion.id() % MAX_SLOTS;
        let slots = &mut *self.slots;
        let Some(slot) = slots.get_mut(usize::from(index)) else { return false };
        if slot.cid != completion.id() || slot.state != SlotState::Submitted {
            return false;
        }
        if completion.status() != Status::SUCCESS {
            self.fail_request(index, translate_error(completion.status()));
            return true;
        }
        let channel = &mut self.channels[usize::from(slot.channel_index)];
        let progress = &mut channel.flush_progress;
        match slot.cache_effect {
            CacheEffect::None => {}
            CacheEffect::Dirty => progress.required = self.flush_count.load(Relaxed) + 1,
            CacheEffect::Flush => progress.completed = progress.completed.max(slot.flush_sequence),
        }
        channel.push_finished(slots, index, Ok(()));
        self.outstanding_count -= 1;
        self.has_succeeded = true;
        true
    }

    #[cold]
    fn fail_request(&mut self, index: u16, error: DiskError) {
        let channel_index = self.slots[usize::from(index)].channel_index;
        self.channels[usize::from(channel_index)].push_finished(&mut self.slots, index, Err(error));
        self.outstanding_count -= 1;
    }

    /// Frees the slot of a channel's oldest finished request, and returns the result.
    #[inline(always)]
    pub fn pop_finished(&mut self, channel_index: usize) -> Option<(Tag, Result<(), DiskError>)> {
        let channel = &mut self.channels[channel_index];
        let index = channel.finished_head;
        let slot = self.slots.get_mut(usize::from(index))?;
        channel.finished_head = slot.next;
        slot.next = channel.free_head;
        channel.free_head = index;
        Some((slot.tag, slot.result))
    }

    /// Returns whether a command has succeeded since the last call.
    pub fn take_success_flag(&mut self) -> bool {
        take(&mut self.has_succeeded)
    }

    /// Returns a channel's flush progress, and stops tracking the writes that have completed so far.
    pub fn take_flush_progress(&mut self, channel_index: usize) -> FlushProgress {
        let progress = &mut self.channels[channel_index].flush_progress;
        FlushProgress { required: take(&mut progress.required), completed: progress.completed }
    }

    /// Applies `limits` to a request: fails it if it has been pending too long, and reports it if it is overdue.
    pub fn check_timeout(&mut self, index: u16, now: Instant, limits: &TimeLimits) -> Option<OverdueCommand> {
        let slot = &mut self.slots[usize::from(index)];
        if slot.state == SlotState::Idle {
            return None;
        }
        slot.set_missing_timestamps(now);
        let age = now - slot.accepted_at;
        if slot.state == SlotState::Pending {
            if age >= limits.pending_timeout {
                self.fail_request(index, DiskError::TimedOut);
            }
            return None;
        }
        let is_expired = age >= limits.request_timeout;
        let is_overdue = is_expired || now - slot.submitted_at >= limits.command_timeout;
        is_overdue.then(|| OverdueCommand { cid: slot.cid, opcode: slot.command.opcode(), is_expired })
    }

    /// Makes the submitted requests among `indices` pending. The controller's DMA must have stopped.
    pub fn reclaim_submitted(&mut self, indices: Range<u16>) {
        for index in indices {
            let slot = &mut self.slots[usize::from(index)];
            if slot.state == SlotState::Submitted {
                slot.state = SlotState::Pending;
                slot.abort_count += 1;
            }
        }
    }

    /// Pushes the pending requests among `indices` to `ring`, and fails those that are out of retries or time.
    pub fn submit_pending(
        &mut self,
        indices: Range<u16>,
        ring: &mut Ring<impl Registers>,
        now: Instant,
        limits: &TimeLimits,
    ) {
        for index in indices {
            let slot = &mut self.slots[usize::from(index)];
            if slot.state != SlotState::Pending {
                continue;
            }
            slot.set_missing_timestamps(now);
            if slot.abort_count >= MAX_SUBMISSIONS || now - slot.accepted_at >= limits.pending_timeout {
                self.fail_request(index, DiskError::TimedOut);
            } else {
                slot.state = SlotState::Submitted;
                slot.submitted_at = now;
                slot.command.write_to(ring.push_entry());
            }
        }
    }

    /// Fails the pending requests among `indices`.
    pub fn fail_pending(&mut self, indices: Range<u16>) {
        for index in indices {
            if self.slots[usize::from(index)].state == SlotState::Pending {
                self.fail_request(index, DiskError::TimedOut);
            }
        }
    }
}
