//! An input as a list of steps. A mark parts them, so that a mutation which adds or drops bytes spoils only its own.

const MARK: &[u8] = b"|op|";
/// Keeps a run short.
const MAX_STEPS: usize = 48;

/// What a target's steps can do.
pub trait Operation: Copy + PartialEq + 'static {
    const ALL: &[Self];
}

/// Declares the enum `Op`, as an [`Operation`].
macro_rules! operations {
    ($($(#[$about:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, PartialEq)]
        pub(crate) enum Op {
            $($(#[$about])* $name,)*
        }

        impl $crate::script::Operation for Op {
            const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}
pub(crate) use operations;

/// Each step's operation, its argument and its bytes.
pub fn steps<O: Operation>(input: &[u8]) -> impl Iterator<Item = (O, u8, &[u8])> {
    let mut rest = Some(input);
    let parts = std::iter::from_fn(move || {
        let text = rest?;
        let end = text.array_windows::<4>().position(|window| window == MARK).unwrap_or(text.len());
        rest = text.get(end + MARK.len()..);
        Some(&text[..end])
    });
    let parts = parts.filter_map(<[u8]>::split_first_chunk).take(MAX_STEPS);
    parts.map(|(&[operation, argument], bytes)| (O::ALL[usize::from(operation) % O::ALL.len()], argument, bytes))
}

/// The bytes of one step. Steps are joined by `concat`.
pub fn step<O: Operation>(operation: O, argument: u8, bytes: &[u8]) -> Vec<u8> {
    let code = O::ALL.iter().position(|known| *known == operation).expect("the list should be whole");
    [&[code as u8, argument], bytes, MARK].concat()
}

/// Overwrites a part of `message`. The first of `bytes` says where.
pub fn patch(message: &mut [u8], bytes: &[u8]) {
    if let [offset, new @ ..] = bytes {
        let start = usize::from(*offset) % message.len();
        message[start..].iter_mut().zip(new).for_each(|(old, new)| *old = *new);
    }
}
