//! What all targets have in common.

/// Makes a target of a function that takes any bytes, and one that returns valid ones.
#[macro_export]
macro_rules! target {
    ($exercise:path, $seeds:path) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::write_seeds(env!("CARGO_BIN_NAME"), $seeds()),
            |bytes: &[u8]| $exercise(bytes)
        );
    };
}

/// Runs before libFuzzer reads the corpus.
pub fn write_seeds(target: &str, seeds: Vec<Vec<u8>>) {
    let corpus = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    std::fs::create_dir_all(&corpus).expect("the checkout is writable");
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).expect("it has been made");
    }
}
