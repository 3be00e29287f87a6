//! Gives libFuzzer's inputs to `neap_fuzz::tls`.

#![cfg_attr(fuzzing, no_main)]

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    neap_fuzz::tls::check(input);
});

#[cfg(not(fuzzing))]
fn main() {
    panic!("this needs libFuzzer: run `cargo xtask fuzz tls`");
}
