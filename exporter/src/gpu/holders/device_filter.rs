//! Reads the BPF program with which Slurm confines a job's devices on cgroup v2.

use crate::gpu::board::DeviceFile;

/// Whether the job may open each device that the program names. The first rule for one counts.
pub type Rules = Vec<(DeviceFile, bool)>;

const LOAD_WORD: u8 = 0x61;
const AND_32: u8 = 0x54;
const SHIFT_RIGHT_32: u8 = 0x74;
const JUMP_IF_NOT_EQUAL: u8 = 0x55;
const MOVE: u8 = 0xb7;
const EXIT: u8 = 0x95;
const CHARACTER_DEVICE: u32 = 2;

/// The program loads the device's type, major and minor into r2, r4 and r5. Then, for each
/// device, it jumps on unless all three match, and returns r0. Any other program gives `None`.
pub fn rules(program: &[u8]) -> Option<Rules> {
    let mut rules = Rules::new();
    let mut expected = [None; 16];
    for &[code, registers, _, _, immediate @ ..] in program.as_chunks::<8>().0 {
        let register = if cfg!(target_endian = "big") { registers >> 4 } else { registers & 15 };
        match code {
            LOAD_WORD | AND_32 | SHIFT_RIGHT_32 => {}
            JUMP_IF_NOT_EQUAL | MOVE => {
                expected[usize::from(register)] = Some(u32::from_ne_bytes(immediate));
            }
            EXIT => {
                if let [Some(verdict), _, Some(CHARACTER_DEVICE), _, Some(major), Some(minor), ..] =
                    std::mem::take(&mut expected)
                {
                    rules.push((DeviceFile { major, minor }, verdict == 1));
                }
            }
            _ => return None,
        }
    }
    Some(rules)
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    use super::*;

    fn assemble(instructions: &[(u8, u8, u8)]) -> Vec<u8> {
        instructions
            .iter()
            .flat_map(|&(code, to, value)| [code, to, 0, 0, value, 0, 0, 0])
            .collect()
    }

    fn block(kind: u8, minor: u8, verdict: u8) -> Vec<u8> {
        let jump = JUMP_IF_NOT_EQUAL;
        assemble(&[
            (jump, 2, kind),
            (jump, 4, 195),
            (jump, 5, minor),
            (MOVE, 0, verdict),
            (EXIT, 0, 0),
        ])
    }

    #[test]
    fn lists_named_character_devices_and_not_the_default() {
        let start = assemble(&[(LOAD_WORD, 0x12, 0), (AND_32, 2, 255), (SHIFT_RIGHT_32, 3, 16)]);
        let end = assemble(&[(MOVE, 0, 1), (EXIT, 0, 0)]);
        let program = [start, block(2, 0, 0), block(1, 7, 1), block(2, 1, 1), end].concat();
        let file = |minor| DeviceFile { major: 195, minor };
        assert_eq!(rules(&program), Some(vec![(file(0), false), (file(1), true)]));
    }

    #[test]
    fn does_not_guess_at_another_program() {
        assert_eq!(rules(&[block(2, 0, 1), assemble(&[(0x85, 0, 1)])].concat()), None);
    }
}
