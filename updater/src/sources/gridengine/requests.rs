//! What a job asked for, from its category: `-q all.q -l h_rt=3600,h_vmem=2G -pe mpi 8`.

use std::time::Duration;

use crate::sources::amounts::{self, duration};

/// The limits first. Each is for one slot.
const MEMORY: [&str; 4] = ["m_mem_free", "h_rss", "h_vmem", "mem_free"];
/// Sites name their own.
const GPUS: [&str; 4] = ["gpu", "gpus", "ngpus", "NVIDIA_GPUS"];

#[derive(Default)]
pub struct Requests {
    pub time_limit: Option<Duration>,
    pub bytes_a_slot: Option<u64>,
    pub gpus: u32,
}

impl Requests {
    pub fn of(category: &str) -> Self {
        let (mut requests, mut memory) = (Self::default(), [None; MEMORY.len()]);
        let words = category.split_ascii_whitespace().take_while(|&word| word != "-soft");
        let lists = words.clone().zip(words.skip(1)).filter(|&(option, _)| option == "-l");
        let pairs = lists.flat_map(|(_, list)| list.split(',')).filter_map(|it| it.split_once('='));
        for (name, value) in pairs {
            if name == "h_rt" {
                requests.time_limit = duration(value);
            } else if let Some(rank) = MEMORY.iter().position(|&known| known == name) {
                memory[rank] = bytes(value);
            } else if GPUS.iter().any(|known| known.eq_ignore_ascii_case(name)) {
                // Univa's `2(V100)` names a kind too.
                let count = value.split(['(', '.']).next().and_then(|count| count.parse().ok());
                requests.gpus = count.unwrap_or(u32::from(value.eq_ignore_ascii_case("true")));
            }
        }
        Self { bytes_a_slot: memory.into_iter().flatten().next(), ..requests }
    }
}

/// Capitals are powers of 1024, and small letters of 1000.
fn bytes(text: &str) -> Option<u64> {
    let (number, unit) = amounts::number_and_unit(text)?;
    let is_binary = unit.bytes().all(|letter| letter.is_ascii_uppercase());
    amounts::bytes(number, if is_binary { 1024.0 } else { 1e3 }, unit)
}
