fn main() {
    let _ = bareib_verbs::Wait::new();
}
