//! Runs libFuzzer on the parser that `KIMG_PARSER` names. `scripts/fuzz` builds and starts it.

#![no_main]

use std::{env, sync::LazyLock};

static PARSER: LazyLock<kimg_fuzz::Parser> = LazyLock::new(|| {
    let name = env::var("KIMG_PARSER").expect("KIMG_PARSER");
    kimg_fuzz::PARSERS.into_iter().find(|(known, _)| *known == name).expect("the name of a parser").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| drop(PARSER(input)));
