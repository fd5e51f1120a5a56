//! Which cards the slow tests run on.

use bareib::CardKind;

/// The cards for a test that boots Linux: one of each mode, or every one if `BAREIB_CARDS` is `all`.
///
/// # Panics
/// If `BAREIB_CARDS` is anything else.
pub fn linux_cards() -> Vec<CardKind> {
    match std::env::var_os("BAREIB_CARDS") {
        None => vec![CardKind::ConnectX3, CardKind::Tavor, CardKind::Arbel],
        Some(value) if value == "all" => CardKind::ALL.to_vec(),
        Some(value) => panic!("BAREIB_CARDS is {value:?}; set it to all, or unset it"),
    }
}
