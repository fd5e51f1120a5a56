//! An initiator's connections to the storage target, on which it sends whatever an input says.

use bareib_cm::Connect;
use bareib_test_support::connection::{Connection, ConnectionConfig};
use bareib_verbs::time::Duration;
use bareib_verbs::{ServiceId, Wait};

use crate::script::{operations, steps};
use crate::world::{BUFFER_SIZE, MEMORY, World};

/// One more than the target gives an initiator.
const CHANNELS: usize = 4;
/// More than an input has steps.
const DEPTH: u32 = 56;
/// Time for any command to end.
pub const MOMENT: Duration = Duration::from_millis(2);

// The argument's two low bits choose a channel.
operations! {
    /// Sends the bytes.
    Send,
    /// The same, and waits a moment.
    Ask,
    /// Puts the bytes into the initiator's memory, at 512 times the argument.
    Store,
    /// Asks for the channel anew, with the bytes as private data.
    Connect,
    Close,
    /// Lets as many tenths of a second pass as the rest of the argument says.
    Wait,
}

/// What differs between the protocols.
pub trait Protocol {
    fn service(world: &World) -> ServiceId;
    /// The number that an answer would carry.
    fn tag_of_request(request: &[u8]) -> Option<u64>;
    /// Checks an answer's form, and gives the number of its request, if it has one.
    fn tag_of_answer(answer: &[u8]) -> Option<u64>;
    /// Learns from an answer what an input cannot know.
    fn note(_: &World, _answer: &[u8]) {}
}

/// Every connection uses the world's CQ, and its completions carry `context`.
pub fn build_connection_config(world: &World, context: u32) -> ConnectionConfig {
    let shared_cq = Some(world.cq.clone());
    ConnectionConfig { send_depth: DEPTH, receive_depth: DEPTH, shared_cq, context, ..ConnectionConfig::default() }
}

/// Connects with `data`, which is truncated to fit, as private data.
async fn open_channel(wait: Wait, world: &World, context: u32, service: ServiceId, data: &[u8]) -> Option<Connection> {
    let connect = Connect::new(service, world.path()).with_private_data(&data[..data.len().min(92)]);
    let config = build_connection_config(world, context);
    Some(Connection::open(wait, world.resources.clone(), config, &connect).await.ok()?.0)
}

/// The messages that have arrived, each after its channel's context.
pub fn arrivals(world: &World) -> impl Iterator<Item = (usize, Vec<u8>)> {
    let completions = std::iter::from_fn(|| world.cq.poll()).filter(|completion| completion.received().is_some());
    completions
        .map(|completion| (completion.context as usize, completion.buffers.slices().collect::<Vec<_>>().concat()))
}

/// Besides what every use of the LUNs is checked for, no request gets two answers and no answer lacks a request.
pub fn run<P: Protocol>(input: &[u8]) -> usize {
    World::with_luns(async |wait, world| {
        let mut channels: [Option<Connection>; CHANNELS] = Default::default();
        let (mut unanswered, mut answers) = (Vec::new(), 0);
        for (operation, argument, bytes) in steps(input).chain([(Op::Wait, 0, &[][..])]) {
            let place = usize::from(argument) % CHANNELS;
            match operation {
                Op::Send | Op::Ask => {
                    unanswered.extend(P::tag_of_request(bytes).map(|tag| (place, tag)));
                    // A connection that has failed sends nothing.
                    let message = &bytes[..bytes.len().min(BUFFER_SIZE)];
                    channels[place].iter().for_each(|channel| _ = channel.try_send_message(message));
                }
                Op::Store => _ = world.resources.memory.write(usize::from(argument) * 512 % MEMORY, bytes),
                Op::Connect => {
                    channels[place] = None;
                    channels[place] = open_channel(wait, world, place as u32, P::service(world), bytes).await;
                }
                Op::Close => channels[place] = None,
                Op::Wait => world.rest(wait, Duration::from_millis(100) * (argument / 4).into()).await,
            }
            if let Op::Ask | Op::Wait = operation {
                world.rest(wait, MOMENT).await;
            }
            for (place, answer) in arrivals(world) {
                if let Some(tag) = P::tag_of_answer(&answer) {
                    let request = unanswered.iter().position(|request| *request == (place, tag));
                    unanswered.swap_remove(request.unwrap_or_else(|| panic!("nothing asked for {answer:x?}")));
                    P::note(world, &answer);
                    answers += 1;
                }
            }
        }
        answers
    })
}
