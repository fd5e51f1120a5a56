//! Making one mistake on a card that has seen none.

use bareib_emu::{CardKind, Rule};

use crate::bench::Bench;

pub fn catches<R>(rule: Rule, kinds: &[CardKind], start: fn(CardKind) -> Bench, mistake: fn(&mut Bench) -> R) {
    for &kind in kinds {
        let mut bench = start(kind);
        assert_eq!(bench.fabric.violations(), []);
        mistake(&mut bench);
        assert_eq!(bench.rules(), [rule], "{:?}", bench.fabric.violations());
    }
}

/// Each row has a test's name, the rule that must catch it, the bench with the cards to run on, and the mistake.
macro_rules! mistakes {
    ($($name:ident: $rule:ident, $($start:ident)::+($kinds:expr), $mistake:expr;)*) => {$(
        #[test]
        fn $name() {
            $crate::mistakes::catches(bareib_emu::Rule::$rule, $kinds, $($start)::+, $mistake);
        }
    )*};
}
