//! The ports under `/sys/class/infiniband`, with node_exporter's names.

use std::path::{Path, PathBuf};

use joulebook_common::families;

use super::Job;
use super::family::{Family, Labels, labels};
use super::worker::Collector;
use crate::finding::Finding;
use crate::paths::Paths;
use crate::sysfs;

/// A family's name, the port's file that starts with its value, and the size of that file's unit.
type Figure = (&'static str, &'static str, f64);

/// Data is counted in words of four bytes.
const WORD: f64 = 4.0;

/// What the RDMA collector shows too.
pub(super) const TRAFFIC: &[Figure] = &[
    ("state_id", "state", 1.0),
    ("port_constraint_errors_received_total", "counters/port_rcv_constraint_errors", 1.0),
    ("port_constraint_errors_transmitted_total", "counters/port_xmit_constraint_errors", 1.0),
    ("port_data_received_bytes_total", "counters/port_rcv_data", WORD),
    ("port_data_transmitted_bytes_total", "counters/port_xmit_data", WORD),
    ("port_discards_received_total", "counters/port_rcv_discards", 1.0),
    ("port_discards_transmitted_total", "counters/port_xmit_discards", 1.0),
    ("port_errors_received_total", "counters/port_rcv_errors", 1.0),
    ("port_packets_received_total", "counters/port_rcv_packets", 1.0),
    ("port_packets_transmitted_total", "counters/port_xmit_packets", 1.0),
];

const DETAILS: &[Figure] = &[
    ("physical_state_id", "phys_state", 1.0),
    ("rate_bytes_per_second", "rate", 1e9 / 8.0),
    ("lifespan_seconds", "hw_counters/lifespan", 1e-3),
    ("excessive_buffer_overrun_errors_total", "counters/excessive_buffer_overrun_errors", 1.0),
    ("link_downed_total", "counters/link_downed", 1.0),
    ("link_error_recovery_total", "counters/link_error_recovery", 1.0),
    ("local_link_integrity_errors_total", "counters/local_link_integrity_errors", 1.0),
    ("multicast_packets_received_total", "counters/multicast_rcv_packets", 1.0),
    ("multicast_packets_transmitted_total", "counters/multicast_xmit_packets", 1.0),
    ("port_receive_remote_physical_errors_total", "counters/port_rcv_remote_physical_errors", 1.0),
    ("port_receive_switch_relay_errors_total", "counters/port_rcv_switch_relay_errors", 1.0),
    ("port_transmit_wait_total", "counters/port_xmit_wait", 1.0),
    ("symbol_error_total", "counters/symbol_error", 1.0),
    ("unicast_packets_received_total", "counters/unicast_rcv_packets", 1.0),
    ("unicast_packets_transmitted_total", "counters/unicast_xmit_packets", 1.0),
    ("vl15_dropped_total", "counters/VL15_dropped", 1.0),
    ("legacy_data_received_bytes_total", "counters_ext/port_rcv_data_64", WORD),
    ("legacy_data_transmitted_bytes_total", "counters_ext/port_xmit_data_64", WORD),
    ("legacy_multicast_packets_received_total", "counters_ext/port_multicast_rcv_packets", 1.0),
    ("legacy_multicast_packets_transmitted_total", "counters_ext/port_multicast_xmit_packets", 1.0),
    ("legacy_packets_received_total", "counters_ext/port_rcv_packets_64", 1.0),
    ("legacy_packets_transmitted_total", "counters_ext/port_xmit_packets_64", 1.0),
    ("legacy_unicast_packets_received_total", "counters_ext/port_unicast_rcv_packets", 1.0),
    ("legacy_unicast_packets_transmitted_total", "counters_ext/port_unicast_xmit_packets", 1.0),
    ("duplicate_requests_packets_total", "hw_counters/duplicate_request", 1.0),
    ("implied_nak_seq_errors_total", "hw_counters/implied_nak_seq_err", 1.0),
    ("local_ack_timeout_errors_total", "hw_counters/local_ack_timeout_err", 1.0),
    ("np_cnp_packets_sent_total", "hw_counters/np_cnp_sent", 1.0),
    ("np_ecn_marked_roce_packets_received_total", "hw_counters/np_ecn_marked_roce_packets", 1.0),
    ("out_of_buffer_drops_total", "hw_counters/out_of_buffer", 1.0),
    ("out_of_sequence_packets_received_total", "hw_counters/out_of_sequence", 1.0),
    ("packet_sequence_errors_total", "hw_counters/packet_seq_err", 1.0),
    ("req_cqes_errors_total", "hw_counters/req_cqe_error", 1.0),
    ("req_cqes_flush_errors_total", "hw_counters/req_cqe_flush_error", 1.0),
    ("req_remote_access_errors_total", "hw_counters/req_remote_access_errors", 1.0),
    ("req_remote_invalid_request_errors_total", "hw_counters/req_remote_invalid_request", 1.0),
    ("resp_cqes_errors_total", "hw_counters/resp_cqe_error", 1.0),
    ("resp_cqes_flush_errors_total", "hw_counters/resp_cqe_flush_error", 1.0),
    ("resp_local_length_errors_total", "hw_counters/resp_local_length_error", 1.0),
    ("resp_remote_access_errors_total", "hw_counters/resp_remote_access_errors", 1.0),
    ("rnr_nak_retry_packets_received_total", "hw_counters/rnr_nak_retry_err", 1.0),
    ("roce_adp_retransmits_total", "hw_counters/roce_adp_retrans", 1.0),
    ("roce_adp_retransmits_timeout_total", "hw_counters/roce_adp_retrans_to", 1.0),
    ("roce_slow_restart_total", "hw_counters/roce_slow_restart_trans", 1.0),
    ("roce_slow_restart_cnps_total", "hw_counters/roce_slow_restart_cnps", 1.0),
    ("roce_slow_restart_used_total", "hw_counters/roce_slow_restart", 1.0),
    ("rp_cnp_ignored_packets_received_total", "hw_counters/rp_cnp_ignored", 1.0),
    ("rp_cnp_packets_handled_total", "hw_counters/rp_cnp_handled", 1.0),
    ("rx_atomic_requests_total", "hw_counters/rx_atomic_requests", 1.0),
    ("rx_dct_connect_requests_total", "hw_counters/rx_dct_connect", 1.0),
    ("rx_icrc_encapsulated_errors_total", "hw_counters/rx_icrc_encapsulated", 1.0),
    ("rx_read_requests_total", "hw_counters/rx_read_requests", 1.0),
    ("rx_write_requests_total", "hw_counters/rx_write_requests", 1.0),
];

pub(super) fn filled_families() -> impl Iterator<Item = families::Family> {
    let all = TRAFFIC.iter().chain(DETAILS).map(|figure| (&families::INFINIBAND_PORT, figure));
    let of_rdma = TRAFFIC.iter().map(|figure| (&families::RDMA, figure));
    all.chain(of_rdma).map(|(pattern, (name, file, _))| pattern.fill(name, file))
}

/// The node's devices and ports, as they are now.
pub(super) struct Ports {
    class: PathBuf,
    devices: Vec<(String, PathBuf)>,
    ports: Vec<(Labels, PathBuf)>,
}

impl Ports {
    /// Each port has the labels `first`, and then `device` and `port`.
    pub fn list(sysfs: &Path, first: &[(&'static str, &str)]) -> Self {
        let class = sysfs.join("class/infiniband");
        let (devices, mut ports) = (sysfs::entries(&class), Vec::new());
        for (device, folder) in &devices {
            for (port, folder) in sysfs::entries(&folder.join("ports")) {
                let own = [("device", device.as_str()), ("port", &port)];
                ports.push((labels(first.iter().copied().chain(own)), folder));
            }
        }
        Self { class, devices, ports }
    }

    pub fn families(&self, pattern: &families::Family, figures: &[Figure]) -> Vec<Family> {
        let family = |&(name, file, unit): &Figure| {
            let series = self.ports.iter().filter_map(|(labels, folder)| {
                Some((labels.clone(), leading_number(&sysfs::text(&folder.join(file))?)? * unit))
            });
            Family::new(pattern.fill(name, file), series)
        };
        figures.iter().map(family).collect()
    }

    pub fn finding(&self, collector: &str) -> Finding {
        match self.ports.len() {
            0 => Finding::absent(
                collector,
                format!("there is no port under {}", self.class.display()),
                "load the adapter's driver, or turn this collector off",
            ),
            ports => Finding::found(collector, format!("{ports} ports")),
        }
    }
}

/// Of `4: ACTIVE` or `2.5 Gb/sec (1X SDR)`. A virtual function's counters say `N/A (no PMA)`.
fn leading_number(text: &str) -> Option<f64> {
    text.split([':', ' ']).next()?.parse().ok()
}

pub(super) struct InfiniBand {
    sysfs: PathBuf,
}

impl InfiniBand {
    pub fn new(paths: &Paths) -> Self {
        Self { sysfs: paths.sysfs.clone() }
    }
}

impl Collector for InfiniBand {
    type Output = Vec<Family>;
    const NAME: &str = "infiniband";

    fn read(&mut self, _: &[Job]) -> (Vec<Family>, Finding) {
        let ports = Ports::list(&self.sysfs, &[]);
        let mut families = ports.families(&families::INFINIBAND_PORT, TRAFFIC);
        families.extend(ports.families(&families::INFINIBAND_PORT, DETAILS));
        let info = ports.devices.iter().map(|(device, folder)| {
            let [board, firmware, model] = ["board_id", "fw_ver", "hca_type"]
                .map(|file| sysfs::text(&folder.join(file)).unwrap_or_default());
            let info = labels([
                ("device", device.as_str()),
                ("board_id", &board),
                ("firmware_version", &firmware),
                ("hca_type", &model),
            ]);
            (info, 1.0)
        });
        families.push(Family::new(families::INFINIBAND_INFO.clone(), info));
        (families, ports.finding(Self::NAME))
    }
}
