//! A cluster with EAR and no exporter: by a stand-in for `eacct`, and by a real MariaDB.

use std::net::TcpListener;
use std::process::{Command, Stdio};

use joulebook_common::testing::{cannot_run, wait_for};
use mysql::prelude::Queryable;
use serde_json::json;

use super::*;
use crate::accounting::MINUTE;
use crate::enhancers::process::Process;

const START: i64 = BEGIN / 1000;
const END: i64 = START + 7200;

fn on_two_nodes(id: u32) -> Run {
    let allocation = Allocation { nodes: 2, ..run(id).allocation };
    Run { nodes: Hostlist::new("n[1-2]"), allocation, ..run(id) }
}

/// 300 W on one node and 200 W on the other, for two hours.
#[track_caller]
fn assert_served(unit: &Value) {
    assert_eq!([&unit["source"], &unit["basis"]], ["ear", "reported"]);
    assert_eq!((&unit["it_energy_kwh"], &unit["coverage"]), (&json!({"ear": 1.0}), &json!(1.0)));
    assert_near(&unit["emissions_gms"], 150.0);
    assert_near(&unit["total_cost"]["electricity"], 0.3);
    assert_eq!(
        unit["custom"],
        json!({"Cust_Mean_Power": 250.0, "Cust_Minimum_Power": 80.0, "Cust_Maximum_Power": 420.0})
    );
}

#[test]
fn eacct_is_asked_until_it_knows_and_what_it_forgets_is_kept() {
    let site =
        Site::new(&["enhancer: ear_eacct, params: {eacct_path: ./eacct, ear_etc: /etc/ear}"]);
    let script = r#"cd "${0%/*}"; echo "$EAR_ETC $*" > asked
                    cat rows 2>/dev/null || { echo No jobs found. >&2; exit 1; }"#;
    site.write_program("eacct", script);
    site.record(&[on_two_nodes(7), on_two_nodes(8), Run { end: None, ..run(9) }]);
    site.update_at(END * 1000 + MINUTE).unwrap();
    let asked = std::fs::read_to_string(site.path("asked")).unwrap();
    assert_eq!(asked, "/etc/ear -l -n all -j 7,8 -c no_file\n");
    assert_eq!(
        (&site.units()[0]["basis"], &site.units()[0]["settled"]),
        (&Value::Null, &json!(false))
    );

    site.write(
        "rows",
        &format!(
            "JOBID;STEPID;APPID;JOB_START_TIME;JOB_END_TIME;NODENAME;TIME_SEC;DC_NODE_POWER_W;\
             NODEMGR_DC_NODE_POWER_W;NODEMGR_MAX_DC_POWER_W;NODEMGR_MIN_DC_POWER_W;NODEMGR_TIME_SEC\n\
             7;4294967291;0;{START};{END};n1;0;0;300;420;100;7200\n\
             7;0;0;{START};{END};n1;7100;333;310;420;100;7200\n\
             7;0;0;{START};{END};n2;7100;222;200;400;80;7200\n"
        ),
    );
    let units = site.enhance(&[]);
    assert_served(&units[0]);
    assert_eq!((&units[1]["basis"], &units[1]["settled"]), (&Value::Null, &json!(true)));

    std::fs::remove_file(site.path("rows")).unwrap();
    assert_eq!(site.dry_run().outcomes[0].changes(), []);
    site.write_program("eacct", "echo Error connecting to the database >&2; exit 1");
    assert!(site.check().unwrap_err().ends_with("Error connecting to the database"));
}

/// A server on loopback, its port, and a connection that may do anything.
fn mariadb(folder: &TempDir) -> Option<(Process, u16, mysql::Conn)> {
    let data = format!("--datadir={}", folder.path().join("db").display());
    let options = ["--no-defaults", &data, "--innodb-log-file-size=8M", "--debug-no-sync"];
    let mut install = Command::new("mariadb-install-db");
    install.args(options).args(["--skip-test-db", "--auth-root-authentication-method=normal"]);
    let Ok(status) = install.stdout(Stdio::null()).stderr(Stdio::null()).status() else {
        cannot_run("MariaDB is not installed");
        return None;
    };
    assert!(status.success());
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let socket = folder.path().join("socket").display().to_string();
    let mut server = Command::new("mariadbd");
    server.env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin").args(options);
    server.args([
        "--user=root",
        "--bind-address=127.0.0.1",
        "--skip-name-resolve",
        "--log-error=log",
    ]);
    let server =
        Process::start(server.args([format!("--port={port}"), format!("--socket={socket}")]));
    let root = mysql::OptsBuilder::new().socket(Some(socket)).user(Some("root"));
    Some((server.unwrap(), port, wait_for("MariaDB", || mysql::Conn::new(root.clone()).ok())))
}

#[test]
fn the_database_is_read_in_its_old_and_new_layouts() {
    let folder = tempfile::tempdir().unwrap();
    let Some((server, port, mut root)) = mariadb(&folder) else { return };
    root.query_drop("CREATE USER reader@'127.0.0.1' IDENTIFIED BY 'hunter2'").unwrap();
    let entry = |database: &str, password: &str| {
        format!(
            "enhancer: ear_database, params: {{host: 127.0.0.1, port: {port}, user: reader, \
             {password}, database: {database}}}"
        )
    };
    for (database, key, local_id, readable) in [
        ("ear4", "id", "", &["Jobs"][..]),
        ("ear6", "job_id", ", local_id INT UNSIGNED DEFAULT 0", &["Jobs"]),
        ("no_times", "job_id", "", &[]),
    ] {
        let mut sql = format!(
            "CREATE DATABASE {database}; USE {database};
             CREATE TABLE Jobs ({key} INT UNSIGNED, step_id INT UNSIGNED, start_time INT, end_time INT {local_id});
             CREATE TABLE Applications (job_id INT UNSIGNED, step_id INT UNSIGNED,
                 node_id VARCHAR(64), power_signature_id BIGINT UNSIGNED {local_id});
             CREATE TABLE Power_signatures (id BIGINT UNSIGNED, DC_power FLOAT, max_DC_power FLOAT,
                 min_DC_power FLOAT, time FLOAT);
             INSERT INTO Jobs ({key}, step_id, start_time, end_time)
                 VALUES (7, 4294967291, {START}, {END}), (7, 0, {START}, {END}), (8, 0, 1000, 8200);
             INSERT INTO Applications (job_id, step_id, node_id, power_signature_id) VALUES
                 (7, 4294967291, 'n1', 1), (7, 0, 'n1', 2), (7, 0, 'n2', 3), (7, 1, 'n2', NULL),
                 (7, 0, 'elsewhere', 3), (8, 0, 'n1', 1);
             INSERT INTO Power_signatures
                 VALUES (1, 300, 420, 100, 7200), (2, 310, 420, 100, 7200), (3, 200, 400, 80, 7200)"
        );
        for table in ["Applications", "Power_signatures"].iter().chain(readable) {
            sql += &format!("; GRANT SELECT ON {table} TO reader@'127.0.0.1'");
        }
        sql.split(';').for_each(|statement| root.query_drop(statement).unwrap());
        let site = Site::new(&[&entry(database, "password: hunter2")]);
        let units = site.enhance(&[on_two_nodes(7), on_two_nodes(8)]);
        assert_served(&units[0]);
        // Only the times tell that job 8 of long ago was another.
        assert_eq!(units[1]["basis"].is_null(), !readable.is_empty());
        assert_eq!(site.check().unwrap().contains("grant SELECT"), readable.is_empty());
        assert!(site.stores("reader") && !site.stores("hunter2"));
    }

    let site = Site::new(&[&entry("ear6", "password_file: secret")]);
    site.write("secret", "wrong\n");
    assert!(site.check().unwrap_err().contains("Access denied for user 'reader'"));
    site.write("secret", "hunter2\r\n");
    site.check().unwrap();
    drop(server);
    site.record(&[on_two_nodes(7)]);
    let error = site.update_at(NOW).unwrap_err();
    assert!(
        error.contains("enhancer e0") && error.contains(&format!("127.0.0.1:{port}")),
        "{error}"
    );
}
