//! Firmware commands and their mailboxes.

use bareib_hca_layout::{
    CommandRegister, EventType, MAD_WITH_ORIGIN, MAILBOX_SIZE, MadMailbox, MadTarget, MapEntry, MulticastGroup,
    MulticastMember, Opcode, REPORT_DRAINED, UNMAP_EVENTS,
};
use bareib_verbs::DmaAddr;
use bareib_verbs::layout::Layout;
use bareib_verbs::wire::Mad;

use crate::card::{Command, Context, Core, Family, Stage, WorkQueues};
use crate::fields::{Given, given};
use crate::usage::{Mailbox, Usage, UseKind};

type QpMailbox<F> = <<<F as Family>::Queues as WorkQueues<F>>::Context as Context>::Mailbox;

/// The moves of a QP in which the card takes only the fields that the options name.
const LATER_MOVES: [Opcode; 7] = [
    Opcode::INIT_TO_INIT_QP,
    Opcode::RTS_TO_RTS_QP,
    Opcode::RTS_TO_SQD_QP,
    Opcode::SQD_TO_SQD_QP,
    Opcode::SQD_TO_RTS_QP,
    Opcode::SQ_ERROR_TO_RTS_QP,
    Opcode::TO_ERROR_QP,
];

fn name(command: Command) -> String {
    match command.modifier {
        0 => format!("{:?}", command.opcode),
        modifier => format!("{:?}/{modifier}", command.opcode),
    }
}

impl Usage {
    /// Records the fields of a mailbox, and keeps their values.
    pub(crate) fn mailbox<F: Family, L: Layout>(&mut self, command: Command, mailbox: &L) {
        let fields = F::FOREIGN.others(mailbox, false);
        let (name, later) = (name(command), LATER_MOVES.contains(&command.opcode));
        let is_pooled = |field: &&Given| later && !field.name.starts_with("options.");
        if self.is_new((&name, fields.iter().map(Given::identity).collect::<Vec<_>>())) {
            self.add_fields(UseKind::Field, "a later move of a QP: ", fields.iter().filter(is_pooled));
            self.add_fields(UseKind::Field, format_args!("{name}: "), fields.iter().filter(|field| !is_pooled(field)));
        }

        let object = fields.iter().find_map(|field| match &*field.name {
            "context.service" => Some(&*field.value),
            "physical" => Some("physical memory"),
            _ => None,
        });
        let command = object.map_or(name.clone(), |object| format!("{name} of {object}"));
        self.mailboxes
            .insert(Mailbox { command, fields: fields.into_iter().map(|field| (field.name, field.value)).collect() });
    }

    fn command(&mut self, command: Command, register: CommandRegister, stage: Stage) {
        if !self.is_new((register.with_token(0), stage)) {
            return;
        }
        let (name, control) = (name(command), register.control());
        let flag = match command.opcode {
            Opcode::MAP_EQ => UNMAP_EVENTS,
            Opcode::RTS_TO_SQD_QP => REPORT_DRAINED,
            _ => 0,
        };
        let parameters = [
            (command.number & !flag != 0, " number"),
            (command.number & flag != 0, " flag"),
            (command.input != 0, " in"),
            (register.output() != 0, " out"),
        ];
        let parameters: String = parameters.into_iter().filter_map(|(given, word)| given.then_some(word)).collect();
        self.add(
            UseKind::Command,
            format_args!("{name}{}{parameters}", if parameters.is_empty() { "" } else { " with" }),
        );
        if stage != Stage::Open {
            self.add(UseKind::Command, format_args!("{name} while the firmware is {stage:?}"));
        }
        self.add(UseKind::Command, if control.event() { "a result by event" } else { "a polled result" });
        if command.opcode == Opcode::MAP_EQ {
            for event in (0..=u8::MAX).map(EventType).filter(|event| command.input & event.mask() != 0) {
                self.add(UseKind::Command, format_args!("{name}: {event:?}"));
            }
        }
    }

    /// Records the mailboxes that are no single layout, or that the model has no need to read.
    fn other_mailbox<F: Family>(&mut self, command: Command, bytes: &[u8]) {
        let own = if command.opcode == Opcode::MAD_IFC { &bytes[Mad::SIZE..] } else { bytes };
        if !self.is_new((command.opcode, command.modifier, command.number, own)) {
            return;
        }
        let prefix = format!("{}: ", name(command));
        match command.opcode {
            Opcode::MAP_FA | Opcode::MAP_ICM_AUX | Opcode::MAP_ICM => {
                let entries = bytes.as_chunks().0.iter().take(command.number as usize);
                entries.for_each(|entry| self.mailbox::<F, _>(command, &MapEntry(*entry)));
            }
            Opcode::MAD_IFC => {
                // The datagram is the fabric's, not the driver's.
                let origin = MadMailbox::read(bytes).unwrap_or_default();
                let fields = given(&origin).into_iter().filter(|field| !field.name.starts_with("mad."));
                let fields: Vec<_> = fields.filter(|_| command.modifier & MAD_WITH_ORIGIN != 0).collect();
                self.add_fields(UseKind::Field, &prefix, &fields);
                self.add_fields(UseKind::Field, prefix + "number.", &given(&MadTarget(command.number.to_be_bytes())));
            }
            Opcode::WRITE_MCG => {
                self.mailbox::<F, _>(command, &MulticastGroup::read(bytes).unwrap_or_default());
                let member = MulticastMember::read(&bytes[MulticastGroup::SIZE..]).unwrap_or_default();
                self.add_fields(UseKind::Field, prefix + "member.", &given(&member));
            }
            _ => {
                let mut mailbox = QpMailbox::<F>::default();
                mailbox.as_mut().copy_from_slice(&bytes[..size_of::<QpMailbox<F>>()]);
                self.mailbox::<F, _>(command, &mailbox);
            }
        }
    }
}

impl<F: Family> Core<F> {
    /// Records a command. Most mailboxes are recorded as the model reads them.
    #[inline]
    pub(crate) fn note_command(&mut self, command: Command, register: CommandRegister, stage: Stage) {
        if self.bus.recorder.is_none() {
            return;
        }
        self.bus.note(|usage| usage.command(command, register, stage));
        let size = match command.opcode {
            Opcode::MAP_FA | Opcode::MAP_ICM_AUX | Opcode::MAP_ICM => command.number as usize * MapEntry::SIZE,
            Opcode::MAD_IFC => MadMailbox::SIZE,
            Opcode::WRITE_MCG => MulticastGroup::SIZE + MulticastMember::SIZE,
            Opcode::TO_ERROR_QP => size_of::<QpMailbox<F>>(),
            _ => return,
        };
        let mut bytes = vec![0; size.min(MAILBOX_SIZE)];
        if self.bus.peek(DmaAddr(command.input), &mut bytes).is_ok() {
            self.bus.note(|usage| usage.other_mailbox::<F>(command, &bytes));
        }
    }
}
