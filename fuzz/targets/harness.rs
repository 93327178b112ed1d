//! Makes a function a program. Without libFuzzer, the program replays the files that it is given.

macro_rules! target {
    ($check:expr) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|input: &[u8]| $check(input));

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            std::env::args().skip(1).try_for_each(|file| std::fs::read(file).map(|it| $check(&it)))
        }
    };
}

pub(crate) use target;
