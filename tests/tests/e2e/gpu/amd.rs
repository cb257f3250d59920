//! AMD's GPUs, as amdgpu shows them in sysfs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::Instant;

use joulebook_common::series::UNIT_GPU_BUSY;
use joulebook_tests::exporter::Exporter;
use joulebook_tests::gpus;
use joulebook_tests::node::files::write;
use joulebook_tests::node::{Cgroups, Job, Node};

use super::{FLAG, UP, expect, final_gpu_energy, seen};

fn card(node: &Node, number: u32, bus: &str, model: &str, busy_percent: u32) -> PathBuf {
    let device = node.root().join(format!("sys/devices/pci0000:00/0000:{bus}:00.0"));
    write(device.join("vendor"), "0x1002");
    write(device.join("device"), model);
    write(device.join("gpu_busy_percent"), busy_percent);
    write(device.join("mem_info_vram_used"), 1 << 30);
    write(device.join("mem_info_vram_total"), 64u64 << 30);
    write(device.join(format!("drm/renderD{}/dev", 128 + number)), format!("226:{}", 128 + number));
    let properties = format!("simd_count 416\nsimd_per_cu 4\ndrm_render_minor {}", 128 + number);
    write(
        node.root().join(format!("sys/class/kfd/kfd/topology/nodes/{number}/properties")),
        properties,
    );
    let class = node.root().join(format!("sys/class/drm/card{number}"));
    fs::create_dir_all(&class).unwrap();
    symlink(&device, class.join("device")).unwrap();
    let hwmon = device.join(format!("hwmon/hwmon{number}"));
    write(hwmon.join("name"), "amdgpu");
    hwmon
}

#[test]
fn jobs_pay_for_a_board_or_for_one_die_of_two_and_not_for_the_cpus_graphics() {
    let node = Node::new(Cgroups::V2);
    write(card(&node, 0, "03", "0x74a1", 50).join("power1_input"), 300_000_000);
    write(card(&node, 1, "c1", "0x7408", 0).join("power1_average"), 200_000_000);
    card(&node, 2, "c6", "0x7408", 0);
    let integrated = card(&node, 3, "e0", "0x164e", 0);
    write(integrated.join("in1_label"), "vddnb");
    write(integrated.join("power1_input"), 30_000_000);
    let exporter = Exporter::start(gpus::attach_slurm(node.root(), &mut node.command()));
    expect(&exporter, UP, &[], 2.0);
    expect(&exporter, "joulebook_gpu_power_watts", &[], 500.0);
    expect(&exporter, "joulebook_gpu_memory_used_bytes", &[("gpu", "1")], f64::from(1 << 30) * 2.0);

    let before = Instant::now();
    for (id, index) in [(1, "0"), (2, "2")] {
        gpus::prolog(node.root(), id, index);
        node.start_job(Job::new(id, 0..1, 0.0));
    }
    expect(&exporter, FLAG, &[("uuid", "2"), ("index", "2"), ("gpuuuid", "0000:c6:00.0")], 1.0);
    expect(&exporter, "ceems_compute_unit_gpu_sm_count", &[], 208.0);
    std::thread::sleep(std::time::Duration::from_secs(3));
    for (id, watts) in [(1, 300.0), (2, 100.0)] {
        node.end_job(id);
        let seconds = final_gpu_energy(&exporter, id).unwrap() / watts;
        assert!((2.5..before.elapsed().as_secs_f64()).contains(&seconds), "job {id}: {seconds}");
    }
    let busy = seen(&exporter, UNIT_GPU_BUSY, &[("uuid", "1")]);
    joulebook_tests::assert_near(
        "busy time",
        busy,
        final_gpu_energy(&exporter, 1).unwrap() / 600.0,
        1e-4,
    );
}
