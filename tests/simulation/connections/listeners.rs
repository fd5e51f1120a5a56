//! The application's tasks that wait for others: its listeners, and the reader of its channel.

use std::rc::Rc;

use bareib_cm::{Channel, Error, Event, Listen, Queued};
use bareib_verbs::Wait;
use bareib_verbs::time::Clock;

use super::calls::{answer, until_cancelled};
use super::end::{End, Style};
use super::node::Service;
use super::run::{Run, Stage};
use crate::Hca;

/// Starts a task that listens for the service of `style`, and listens anew whenever it is cancelled.
pub fn listen(service: Rc<Service>, style: Style) {
    let run = service.run;
    let mut end = End::new(run, service.era, style);
    service.machine.spawn(async move |wait| {
        loop {
            let outcome = until_cancelled(wait, &service, end, serve(wait, &service, end)).await;
            service.give_up(wait, end);
            answer_requests(&service, end);
            end.facts().finished = true;
            match outcome {
                None if run.stage() == Stage::Storm => end = End::new(run, service.era, style),
                None | Some(Err(Error::Full(_) | Error::ChannelFull(_))) => return,
                Some(ending) => return assert!(end.era.is_over(run), "{end:?} stopped for no reason: {ending:?}"),
            }
            service.dawdle(wait).await;
        }
    });
}

async fn serve(wait: Wait, service: &Rc<Service>, end: &'static End) -> Result<(), Error> {
    let id = service.create(end)?;
    id.listen(Listen { backlog: service.run.pick(&[1, 2, 16]), ..Listen::new(end.style.service()) })?;
    if end.style != Style::Awaited {
        let requests = end.changed.until(wait, || {
            answer_requests(service, end);
            None::<()>
        });
        embassy_futures::select::select(requests, end.next_event(wait)).await;
        return Ok(());
    }
    loop {
        service.dawdle(wait).await;
        let (connection, request) = id.next_request(wait).await?;
        end.adopt(connection.into_ref(), &Event::Request(request));
        answer_requests(service, end);
    }
}

fn answer_requests(service: &Rc<Service>, listener: &End) {
    let requests = std::mem::take(&mut listener.facts().requests);
    requests.into_iter().for_each(|end| answer(service.clone(), end));
}

/// Hands each event of `channel` to its end, at times so late that the end has gone.
pub async fn read_channel(wait: Wait, run: &Run, channel: &Channel<Hca>, clock: &impl Clock) {
    loop {
        let Queued { id, context, event, .. } = channel.next(wait).await;
        let end = if event.listener().is_some() { run.end(context).adopt(id, &event) } else { run.end(context) };
        assert_eq!(end.facts().id, Some(id));
        channel.set_context(id, end.serial).unwrap();
        end.hear(&event);
        if run.whim(4) {
            clock.sleep(wait, run.moment()).await;
        }
    }
}
