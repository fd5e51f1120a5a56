//! Event queues, and the interrupts that they raise.

use bareib_hca_layout::registers::set_bit;
use bareib_hca_layout::{Eqe, EventType, UNMAP_EVENTS};

use super::{Card, Command, Core, Family, Outcome, Ring, Table, Word};

pub(crate) struct EventQueue {
    /// The context as it was given.
    pub stored: [u8; 64],
    pub ring: Ring,
    pub armed: bool,
    /// Its MSI-X vector, unless it uses the pin.
    pub vector: Option<u16>,
    /// It has interrupted. Only Tavor mode lets software read and clear this.
    pub cause: bool,
}

impl<F: Family> Core<F> {
    pub fn eq(&mut self, number: u32) -> Outcome<&mut EventQueue> {
        self.eqs.get_mut(&number).ok_or_else(|| broken!(Object, "the card holds no EQ {number}"))
    }

    pub fn add_eq(&mut self, number: u32, eq: EventQueue) -> Outcome {
        require!(!self.eqs.contains_key(&number), Object, "the card holds EQ {number} already");
        let vector = eq.vector.unwrap_or(0);
        require!(vector < self.profile.pci.vectors, Parameter, "there is no vector {vector}");
        self.store(Table::Eq, number, &eq.stored)?;
        eq.ring.prepare(self)?;
        self.eqs.insert(number, eq);
        Ok(())
    }

    pub(super) fn query_eq(&mut self, command: Command) -> Outcome {
        self.eq(command.number)?;
        self.answer(command, &self.own.describe_eq(&self.eqs[&command.number]))
    }

    pub(super) fn destroy_eq(&mut self, command: Command) -> Outcome {
        let number = command.number;
        require!(self.cqs.values().all(|cq| cq.eq != number), Object, "a CQ still reports to EQ {number}");
        self.query_eq(command)?;
        self.event_map.retain(|_, eq| *eq != number);
        self.eqs.remove(&number).map_or(Ok(()), |eq| self.release(Table::Eq, number, &eq.stored))
    }

    pub fn map_events(&mut self, command: Command) -> Outcome {
        let number = command.number & !UNMAP_EVENTS;
        self.eq(number)?;
        for code in (0..=u8::MAX).filter(|&code| command.input & EventType(code).mask() != 0) {
            match command.number & UNMAP_EVENTS {
                0 => self.event_map.insert(code, number),
                _ => self.event_map.remove(&code),
            };
        }
        Ok(())
    }

    /// Frees an EQ's entries before `consumer`, if given, and may ask for the next interrupt.
    pub fn ring_eq(&mut self, number: u32, consumer: Option<u32>, arm: bool) -> Outcome {
        self.bus.activity.eq_writes += 1;
        let eq = self.eq(number)?;
        let index = consumer.unwrap_or(eq.ring.consumer);
        require!(eq.ring.reaches(index), Doorbell, "EQ {number} cannot have been read up to entry {index}");
        eq.ring.consumer = index;
        eq.armed |= arm;
        self.fire(number)
    }

    /// Interrupts if an EQ is armed and holds an entry.
    fn fire(&mut self, number: u32) -> Outcome {
        let eq = self.eq(number)?;
        if eq.ring.since(eq.ring.consumer) > 0 && std::mem::take(&mut eq.armed) {
            eq.cause = true;
            let vector = eq.vector;
            let vector = vector.filter(|vector| Some(*vector) != F::PIN_VECTOR || self.bus.config.msix_enabled());
            self.bus.post_interrupt(self.now, vector);
        }
        Ok(())
    }

    /// Takes a write to the register that releases the pin, in which each pin has a bit.
    pub fn clear_interrupt(&mut self, offset: u64, word: Word) {
        if (offset as usize, word) == set_bit(self.profile.adapter.interrupt_pin()) {
            self.bus.set_pin(false);
        }
    }

    /// Reports an event to the EQ that its type is mapped to, and says whether there is one.
    pub(super) fn raise(&mut self, event: Eqe) -> bool {
        if let Some((_, withheld)) = self.withheld.as_mut().filter(|(held, _)| *held == event.event_type()) {
            withheld.push(event);
            return true;
        }
        let number = self.event_map.get(&event.event_type().0).copied();
        number.map(|number| self.raise_on(number, event)).is_some()
    }

    /// Reports an event of a QP, CQ or SRQ.
    pub(super) fn raise_for(&mut self, event_type: EventType, number: u32) {
        self.raise(Eqe::new().with_event_type(event_type).with_number(number));
    }

    pub(super) fn raise_on(&mut self, number: u32, event: Eqe) {
        if let Err(refusal) = self.append(number, event) {
            refusal.record(&mut self.bus, event.event_type());
        }
    }

    fn append(&mut self, number: u32, event: Eqe) -> Outcome {
        if self.overflowed == Some(number) {
            return Ok(());
        }
        let ring = &mut self.eq(number)?.ring;
        require!(ring.has_room(), EqOverflow, "EQ {number} is full, and the event is lost");
        ring.advance().publish(self, event.0)?;
        self.fire(number)
    }
}

impl<F: Family> Card<F> {
    /// Reports any event: where its type is mapped to, or else to the first EQ.
    pub fn inject(&mut self, event: Eqe) {
        if let (false, Some(&first)) = (self.core.raise(event), self.core.eqs.keys().next()) {
            self.core.raise_on(first, event);
        }
    }

    /// Has one of its EQs say that it has overflowed, and lose every later event.
    pub fn overflow(&mut self, place: usize) {
        if let Some(&number) = self.core.eqs.keys().cycle().nth(place) {
            self.core.raise_on(number, Eqe::new().with_event_type(EventType::EQ_OVERFLOW));
            self.core.overflowed = Some(number);
        }
    }
}
