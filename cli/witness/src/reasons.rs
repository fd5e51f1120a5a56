//! Why the two drivers may fill a field differently. A difference that has no entry here is reported.

use crate::contexts::ZERO;

/// The values that a reason covers.
#[derive(Clone, Copy)]
enum Covers {
    Any,
    /// Both drivers give the field, so neither has forgotten it.
    BothGiven,
    OnlyOurs,
    OnlyLinux,
}

struct Reason {
    text: &'static str,
    covers: Covers,
    /// The start of a command's name, or nothing for every command, and its fields.
    fields: &'static [(&'static str, &'static str)],
}

const REASONS: &[Reason] = &[
    Reason {
        text: "Each driver numbers its objects and places its memory as it likes.",
        covers: Covers::BothGiven,
        fields: &[
            (
                "",
                "context.qpn context.remote_qpn context.pd context.uar context.srq context.send_cq context.receive_cq",
            ),
            ("", "context.key context.mtt_offset context.record context.responder_address context.receive_record"),
            ("SW2HW_", "cq srq eq error_eq uar key start mtt_offset record consumer_record"),
            ("INIT_HCA", "eec_base srqc_base cqc_base altc_base auxc_base eqc_base qpc_base rdmarc_base"),
            ("INIT_HCA", "multicast_base mpt_base mtt_base uar_scratch_base uar_context_base"),
            ("MAP_", "page"),
            ("WRITE_M", "first next"),
        ],
    },
    Reason {
        text: "The same, where the first place or number is 0.",
        covers: Covers::Any,
        fields: &[
            ("", "context.send_record context.send_start"),
            ("SW2HW_", "pd arm_record"),
            ("MAP_ICM", "icm_address"),
        ],
    },
    Reason {
        text: "Sizes follow from the capacities that an image is built with, and from how each driver rounds a queue.",
        covers: Covers::Any,
        fields: &[
            (
                "",
                "context.log_send_entries context.log_send_stride context.log_receive_entries context.log_receive_stride",
            ),
            ("SW2HW_", "log_entries length mtt_count"),
            ("INIT_HCA", "log_qps log_srqs log_cqs log_eqs log_mpts log_uar_context_pages"),
            ("INIT_HCA", "log_multicast_entries log_multicast_hash multicast_hash_size"),
            ("MAP_", "log_pages"),
        ],
    },
    Reason {
        text: "The two runs have other subnet managers, which give other LIDs and run on other ports.",
        covers: Covers::BothGiven,
        fields: &[("", "context.path.lid"), ("SET_PORT", "capabilities")],
    },
    Reason {
        text: "Every QP of ours may register memory, as those of Linux's kernel may. The request came from a program, whose QPs may not.",
        covers: Covers::OnlyOurs,
        fields: &[("", "context.fast_registration")],
    },
    Reason {
        text: "Our RC QPs take scheduling queue 1, as those of Linux's kernel do. The request came from a program, whose QPs take 2.",
        covers: Covers::BothGiven,
        fields: &[("INIT_TO_RTR_QP of RC", "context.schedule context.tavor_schedule")],
    },
    Reason {
        text: "Linux's kernel may use the reserved L_Key. We give each domain a region for that, on every card.",
        covers: Covers::OnlyLinux,
        fields: &[("RESET_TO_INIT_QP", "context.reserved_lkey")],
    },
    Reason {
        text: "Where it has a reserved L_Key, Linux makes a physical region only for peers. Ours is for local use.",
        covers: Covers::Any,
        fields: &[("SW2HW_MPT of physical memory", "local_write")],
    },
    Reason {
        text: "No peer may reach our physical regions.",
        covers: Covers::OnlyLinux,
        fields: &[("SW2HW_MPT of physical memory", "remote_read remote_write")],
    },
    Reason {
        text: "Linux's kernel has some QPs complete every send. We ask in each request, as Linux then does too.",
        covers: Covers::OnlyLinux,
        fields: &[("", "context.signal_sends")],
    },
    Reason {
        text: "Linux prepares a ConnectX-3 Pro for memory windows and routable RoCE. We use neither.",
        covers: Covers::OnlyLinux,
        fields: &[("INIT_HCA", "memory_windows"), ("RTR_TO_RTS_QP", "context.roce_source_port")],
    },
    Reason {
        text: "Linux lets any region be invalidated. We allow it only for a fast region, so that no peer can void a lasting key.",
        covers: Covers::OnlyLinux,
        fields: &[("SW2HW_MPT", "local_invalidation remote_invalidation")],
    },
];

/// Why it is in order that a field has these two values.
pub fn reason(command: &str, field: &str, ours: &str, linux: &str) -> Option<&'static str> {
    let names =
        |&(start, fields): &(&str, &str)| command.starts_with(start) && fields.split(' ').any(|name| name == field);
    let applies = |reason: &&Reason| match reason.covers {
        Covers::Any => true,
        Covers::BothGiven => ours != ZERO && linux != ZERO,
        Covers::OnlyOurs => linux == ZERO,
        Covers::OnlyLinux => ours == ZERO,
    };
    REASONS.iter().filter(applies).find(|reason| reason.fields.iter().any(names)).map(|reason| reason.text)
}
