//! Every block of code in the manual is loaded, run or parsed, by its language and mark.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail, ensure};
use joulebook_tests::binaries::workspace;
use serde_json::{Value, json};

use super::pages::{self, Block};
use super::readers::{Reader, document, pointer};
use super::site::Site;
use super::{assert_none, pbs, proxy, shell};

#[test]
fn every_example_works() {
    let blocks = Vec::from_iter(pages::all().into_iter().flat_map(|page| page.blocks));
    let files = blocks.iter().filter(|block| block.mark().0 == "file");
    let Some(site) = Site::start(files) else { return };
    let fault = |block: &Block| Some(format!("{}: {:#}", block.place, check(block, &site).err()?));
    assert_none(&Vec::from_iter(blocks.iter().filter_map(fault)));
}

fn check(block: &Block, site: &Site) -> Result<()> {
    let text = block.text.as_str();
    match (block.language(), block.mark()) {
        ("text", ("", _)) => Ok(()),
        (_, ("lab", target)) => shell::parse(&format!("make {target}\n{text}")),
        ("sh" | "", ("", _)) => {
            // These build and test the project, so they are what runs this test.
            let builds = |line: &&str| line.starts_with("make ") || line.starts_with("cargo ");
            shell::parse(text)?;
            site.run(&Vec::from_iter(text.lines().filter(|line| !builds(line))).join("\n"))
                .map(drop)
        }
        ("sh", ("pbs", _)) => pbs::check(text),
        ("nginx", ("", _)) => proxy::check(text, site),
        ("console", ("", _)) => {
            let typed = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("$ ")));
            ensure!(!typed.is_empty(), "no line begins with `$ `");
            site.run(&typed.join("\n")).map(drop)
        }
        ("yaml", ("", _)) => yaml(text, site),
        ("yaml", ("at", place)) => fragment(document(text)?, place, site),
        ("sql", ("", _)) => {
            let db = joulebook::store::open_for_reading(&site.folder().join("data"))?;
            Ok(db.prepare(text)?.query([])?.next().map(drop)?)
        }
        ("promql", ("", _)) => {
            promql_parser::parser::parse(text).map(drop).map_err(|it| anyhow!(it))
        }
        ("python", ("" | "file", _)) => {
            fs::write(site.folder().join("draft.py"), text)?;
            site.run("joulebook enhancer test draft.py").map(drop)
        }
        ("csv", ("", _)) => {
            fs::write(site.folder().join("prices.csv"), text)?;
            let price = json!([{"provider": "file", "path": "prices.csv"}]);
            let sites = json!([{"id": "a", "currency": "EUR", "price": price}]);
            update_with(json!({"sites": sites}), site).map(drop)
        }
        ("json", ("api", _)) => {
            let openapi: Value = site.server.get("root", "/api/v1/openapi.json").json()?;
            let openapi = openapi.to_string();
            has_only_fields(text, |name| openapi.contains(&format!("\"{name}\":{{")))
        }
        ("json", ("from", file)) => {
            let source = fs::read_to_string(workspace().join(file))?;
            has_only_fields(text, |name| {
                [format!("\"{name}\""), format!(" {name}: ")].iter().any(|it| source.contains(it))
            })
        }
        ("json", ("local", _)) => {
            let folder = site.folder();
            fs::write(folder.join("local.jsonl"), text)?;
            let log = json!({"accounting_path": "local.jsonl"});
            let clusters = json!([{"id": "desk", "manager": "local", "extra_config": log}]);
            let jobs = update_with(json!({"clusters": clusters}), site)?;
            ensure!(jobs[0]["it_energy_kwh"].is_object(), "it is booked as {jobs}");
            Ok(())
        }
        _ => bail!("nothing checks a block with this language and mark: see docs/testing.md"),
    }
}

/// A file is known by its keys.
fn yaml(text: &str, site: &Site) -> Result<()> {
    let example = document(text)?;
    let has = |keys: &[&str]| keys.iter().any(|key| !example[key].is_null());
    let reader = if has(&["scrape_configs", "rule_files"]) {
        return promtool(text, &site.folder().join("prometheus.yml"));
    } else if has(&["tls_server_config", "basic_auth_users", "bearer_tokens"]) {
        Reader::Web
    } else if has(&["url", "socket"]) {
        Reader::Client
    } else if has(&["redfish_collector"]) {
        Reader::Redfish
    } else if has(&["users"]) {
        Reader::Namespaces
    } else {
        return fragment(example, "", site);
    };
    reader.read(&example, site.folder()).map(drop)
}

fn promtool(text: &str, file: &std::path::Path) -> Result<()> {
    fs::write(file, text)?;
    let output = Command::new("promtool").args(["check", "config"]).arg(file).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// Lays a part of the server's file over the least that it can refer to, and tries its enhancers.
fn fragment(example: Value, place: &str, site: &Site) -> Result<()> {
    let endpoints = json!({"compute": "http://localhost", "identity": "http://localhost"});
    let mut file = json!({
        "sites": [{"id": "main", "country": "FR", "currency": "EUR"}],
        "updaters": [{"id": "prometheus", "web": {"url": "http://localhost"}}],
    });
    // A cluster's fragment names its manager, as in `at=pbs`.
    let place = match place {
        "" | "sites[0]" | "updaters[0]" => place,
        manager => {
            file["clusters"] = json!([{"id": "hpc", "manager": manager}]);
            "clusters[0]"
        }
    };
    if !example["ceems_lb"].is_null() {
        file["clusters"] = json!([{"id": "hpc", "manager": "slurm"}]);
    }
    let map =
        file.pointer_mut(&pointer(place)).and_then(Value::as_object_mut).context("no place")?;
    map.extend(example.as_object().context("expected `key: value` lines")?.clone());
    if map.get("manager").is_some_and(|manager| manager == "openstack") {
        map["extra_config"]["api_service_endpoints"] = endpoints;
    }
    Reader::Server.read(&file, site.folder())?;

    let Some(enhancers) = example["enhancers"].as_array() else { return Ok(()) };
    let mut config = site.config.clone();
    config["enhancers"] = example["enhancers"].clone();
    config["clusters"][0]["enhancers"] = enhancers.iter().map(|it| it["id"].clone()).collect();
    fs::write(site.folder().join("other.yml"), config.to_string())?;
    let last = enhancers.last().and_then(|it| it["id"].as_str()).context("no enhancer")?;
    site.run(&format!("joulebook enhancer test {last} --config.file other.yml")).map(drop)
}

/// The jobs of a new database, after an update with `config`.
fn update_with(mut config: Value, site: &Site) -> Result<Value> {
    let data = tempfile::tempdir()?;
    config["server"] = json!({"data": {"path": data.path(), "update_from": "2026-01-31"}});
    fs::write(site.folder().join("other.yml"), config.to_string())?;
    site.run("joulebook update --config.file other.yml")?;
    Ok(serde_json::from_str(&site.run("joulebook jobs -S 0 --json --config.file other.yml")?)?)
}

fn has_only_fields(text: &str, exists: impl Fn(&str) -> bool) -> Result<()> {
    let values = serde_json::Deserializer::from_str(text).into_iter();
    let mut waiting: Vec<Value> = values.collect::<Result<_, _>>()?;
    while let Some(value) = waiting.pop() {
        waiting.extend(value.as_array().into_iter().flatten().cloned());
        for (name, inner) in value.as_object().into_iter().flatten() {
            ensure!(exists(name), "there is no field {name}");
            match (name.as_str(), inner.as_object()) {
                // Their keys are the user's.
                ("custom" | "per", Some(named)) => waiting.extend(named.values().cloned()),
                _ => waiting.push(inner.clone()),
            }
        }
    }
    Ok(())
}
