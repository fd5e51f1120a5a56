//! A queue pair's transitions, and the attributes that each takes from its mailbox.

use bareib_hca_layout::{CommandStatus, MigrationState, Opcode, QpOptions, QpState, REPORT_DRAINED};

use super::qp::ContextOf;
use super::{Card, Command, Context, Family, Outcome, Refusal, Summary, WorkQueues};
use crate::transport::{Attributes, Migration};

pub(super) fn migration_code(migration: Migration) -> MigrationState {
    match migration {
        Migration::Migrated => MigrationState::MIGRATED,
        Migration::Rearm => MigrationState::REARM,
        Migration::Armed => MigrationState::ARMED,
    }
}

/// What a context means to the transport.
pub(super) fn attributes(context: &impl Context, has_alternate: bool) -> Outcome<Attributes> {
    let qp = context.summary();
    let migration = match qp.migration {
        state if state == MigrationState::MIGRATED || !qp.is_connected() => Migration::Migrated,
        MigrationState::REARM if has_alternate => Migration::Rearm,
        MigrationState::ARMED if has_alternate => Migration::Armed,
        state => return Err(broken!(QpTransition, "migration cannot be {state:?} without an alternate path")),
    };
    let attributes = context.attributes();
    Ok(Attributes { alternate: attributes.alternate.filter(|_| has_alternate), migration, ..attributes })
}

/// The state that a transition starts from, and the options that it takes without being asked.
fn rules(opcode: Opcode) -> (QpState, QpOptions) {
    let none = QpOptions::new();
    match opcode {
        Opcode::INIT_TO_INIT_QP => (QpState::INIT, none),
        Opcode::INIT_TO_RTR_QP => (
            QpState::INIT,
            none.with_path(true).with_schedule(true).with_responder_depth(true).with_min_rnr_timer(true),
        ),
        Opcode::RTR_TO_RTS_QP => (
            QpState::RTR,
            none.with_ack_timeout(true)
                .with_retry_count(true)
                .with_rnr_retry(true)
                .with_path_rnr_retry(true)
                .with_initiator_depth(true),
        ),
        Opcode::SQD_TO_SQD_QP | Opcode::SQD_TO_RTS_QP => (QpState::SQD, none),
        Opcode::SQ_ERROR_TO_RTS_QP => (QpState::SQ_ERROR, none),
        _ => (QpState::RTS, none),
    }
}

/// Joins the options that a mailbox asks for to those that its transition requires.
fn effective(opcode: Opcode, asked: QpOptions, required: QpOptions) -> Outcome<QpOptions> {
    let bits = |options: QpOptions| u32::from_be_bytes(options.0);
    let once = bits(rules(Opcode::INIT_TO_RTR_QP).1.with_min_rnr_timer(false)) | bits(rules(Opcode::RTR_TO_RTS_QP).1);
    let port = bits(QpOptions::new().with_port(opcode != Opcode::INIT_TO_INIT_QP));
    let refused = bits(asked) & (once | port) & !bits(required);
    require!(
        refused == 0 || opcode == Opcode::SQD_TO_SQD_QP,
        QpTransition,
        "it cannot change the attributes {refused:#x}"
    );
    Ok(QpOptions((bits(asked) | bits(required)).to_be_bytes()))
}

impl<F: Family> Card<F> {
    pub(super) fn modify_qp(&mut self, command: Command) -> Outcome {
        let (opcode, index) = (command.opcode, self.core.qp_index(command.number));
        if opcode == Opcode::TO_ERROR_QP {
            self.run_qp(index, |qp, chip| qp.fail(chip, None));
            return Ok(());
        }
        let ((asked, wanted), (from, required)) = (self.qp_mailbox(command)?, rules(opcode));
        let options = effective(opcode, asked, required)?;
        let qp =
            self.qps.get_mut(&index).ok_or_else(|| broken!(QpTransition, "QP {:#x} is in reset", command.number))?;
        let (current, has_alternate) = (qp.current_context(), qp.has_alternate || options.alternate_path());
        let Summary { qpn, state, migration, .. } = current.summary();
        if matches!(state, QpState::ERROR | QpState::SQ_ERROR | QpState::SQ_DRAINING) && state != from {
            // The card entered that state by itself, which the driver cannot have known for sure.
            return Err(Refusal::Status(CommandStatus::BAD_QP_STATE));
        }
        require!(state == from, QpTransition, "QP {qpn} is in {state:?}");

        let mut context = current.merge(&wanted, options);
        if opcode == Opcode::INIT_TO_RTR_QP {
            context = context.connect(&wanted);
        }
        if opcode != Opcode::INIT_TO_INIT_QP {
            self.check_route(index, &context)?;
        }
        let attributes = attributes(&context, has_alternate)?;
        let migrates = migration != MigrationState::MIGRATED && attributes.migration == Migration::Migrated;
        self.qps.entry(index).and_modify(|qp| {
            qp.queues.set_context(context);
            (qp.transport.attributes, qp.has_alternate) = (attributes, has_alternate);
        });
        self.run_qp(index, |qp, chip| {
            migrates.then(|| qp.migrate(chip));
            match opcode {
                Opcode::INIT_TO_RTR_QP => qp.start_receiving(wanted.summary().receive_psn),
                Opcode::RTR_TO_RTS_QP => qp.start_sending(Some(wanted.summary().send_psn)),
                Opcode::SQD_TO_RTS_QP | Opcode::SQ_ERROR_TO_RTS_QP => qp.start_sending(None),
                Opcode::RTS_TO_SQD_QP => qp.drain(command.number & REPORT_DRAINED != 0),
                _ => {}
            }
        });
        (opcode == Opcode::RTR_TO_RTS_QP).then(|| self.watch(index));
        Ok(())
    }

    /// Checks that a context has all that sending and receiving need.
    fn check_route(&self, index: u32, context: &ContextOf<F>) -> Outcome {
        let (profile, qp, Attributes { path, mtu, .. }) = (&self.core.profile, context.summary(), context.attributes());
        let (port, log_size) = (path.port, qp.log_message_size);
        require!(mtu != 0, QpTransition, "the QP has no MTU");
        require!(profile.mtu.bytes().is_some_and(|most| mtu as usize <= most), Parameter, "an MTU of {mtu} bytes");
        require!(
            (1..=profile.log_message_size).contains(&log_size),
            QpTransition,
            "messages of up to 2^{log_size} bytes"
        );
        require!((1..=profile.device.ports()).contains(&port.0), Parameter, "there is no port {port}");
        require!(
            self.special_role(index).is_none_or(|role| role.1 == port),
            Parameter,
            "this special QP is not port {port}'s"
        );
        require!(!qp.is_connected() || path.destination.is_unicast(), QpTransition, "the QP has no peer's LID");
        F::Queues::check_responder(&self.core, context)
    }
}
