//! The built-in pages in Chromium, on a small simulated site.

use std::net::SocketAddr;
use std::process::Command;

use jiff::Timestamp;
use joulebook_common::web_server::token_hash;
use joulebook_tests::api::TOKEN;
use joulebook_tests::browser::Browser;
use joulebook_tests::demo::people::{ADMIN, USER};
use joulebook_tests::demo::{self, Demo, Size};
use joulebook_tests::net::{self, free_address};
use joulebook_tests::process::{Daemon, stdout_of};
use joulebook_tests::{assert_near, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

const MARKUP: &str = r#"</a></title>"'><img src=x onerror=alert(1)><script>alert(1)</script>&amp;"#;
const TAB: &str = "\u{e004}";
const ENTER: &str = "\u{e007}";

struct Site {
    demo: Demo,
    address: SocketAddr,
    server: Daemon,
    folder: TempDir,
}

impl Site {
    /// Its port wants a token, which no browser has. Many names are [`MARKUP`].
    fn start(address: SocketAddr, has_tls: bool, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let demo = demo::fill(
            folder.path(),
            Size { nodes: 8, pieces: 1 },
            Timestamp::now().as_millisecond(),
        )
        .unwrap();
        let db = rusqlite::Connection::open(folder.path().join("joulebook.db")).unwrap();
        db.execute("UPDATE runs SET name = ?1, workdir = ?1 WHERE name = 'regrid-era5'", [MARKUP])
            .unwrap();
        db.execute("UPDATE names SET text = ? WHERE text = 'language-models'", [MARKUP]).unwrap();
        let mut web =
            json!({"bearer_tokens": {"grafana": format!("sha256:{}", token_hash(TOKEN))}});
        if has_tls {
            let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
                             -addext subjectAltName=DNS:localhost -keyout web.key -out web.crt";
            stdout_of(Command::new("openssl").args(arguments.split(' ')).current_dir(&folder));
            web["tls_server_config"] = json!({"cert_file": "web.crt", "key_file": "web.key"});
        }
        let file = folder.path().join("web.yml");
        std::fs::write(&file, web.to_string()).unwrap();
        let own = ["--log.level=debug", "--web.config.file", file.to_str().unwrap()];
        Self { server: demo.serve(address, &[&own, flags].concat()), demo, address, folder }
    }

    /// Follows a new link, and returns it.
    fn sign_in(&self, browser: &Browser, arguments: &[&str]) -> String {
        let link = self.demo.link(arguments);
        browser.go(&link);
        wait_until("the link to lead on", || !browser.url().contains("/login"));
        browser.arrive("");
        link
    }

    fn api(&self, user: &str, target: &str) -> Value {
        let request = net::client().get(format!("http://{}/api/v1{target}", self.address));
        let reply = request.bearer_auth(TOKEN).header("X-Grafana-User", user).send().unwrap();
        reply.error_for_status().unwrap().json::<Value>().unwrap()["data"].take()
    }
}

/// What must hold on every page.
#[track_caller]
fn inspect(browser: &Browser, title: &str, has_chart: bool) {
    let page = browser.url();
    assert!(browser.texts("h1")[0].contains(title), "{page}: {:?}", browser.texts("h1"));
    assert!(browser.texts(".banner")[0].starts_with("Simulated"), "{page}");
    assert_eq!(browser.texts("main img, main script"), [""; 0], "{page}");
    let is_painted = "const canvas = document.querySelector('.chart canvas');
        const dots = canvas?.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data ?? [];
        return dots.filter(value => value > 0).length > dots.length / 20";
    wait_until("the chart to be drawn", || browser.run(is_painted) == has_chart);
    assert_eq!(browser.barriers(false), [""; 0], "{page}");
    browser.emulate("screen", "dark");
    assert_eq!(browser.barriers(true), [""; 0], "{page} in the dark");
    browser.emulate("screen", "light");
    browser.resize(360, 740);
    let spare = browser.run("return innerWidth - document.documentElement.scrollWidth");
    assert!(spare.as_i64() >= Some(0), "{page} is too wide for a phone");
    browser.resize(1280, 900);
    assert_eq!(browser.complaints(), [""; 0], "{page}");
}

#[test]
fn a_user_signs_in_goes_through_their_pages_and_signs_out() {
    let Some(browser) = Browser::start(true) else { return };
    let site = Site::start(free_address(), false, &[]);
    let link = site.sign_in(&browser, &["--user", USER]);
    let (root, secret) = link.split_once("login#").unwrap();
    assert_eq!(
        (&*browser.url(), browser.run("return document.referrer + document.cookie")),
        (root, json!(format!("{root}login")))
    );
    let cookie = &browser.cookies()[0];
    assert_eq!((&cookie["httpOnly"], &cookie["sameSite"]), (&json!(true), &json!("Lax")));
    let host = cookie["domain"].as_str().unwrap();
    assert!(
        host.len() > 24 && host.ends_with(".localhost"),
        "other ports get the cookie of {host}"
    );
    inspect(&browser, "My jobs", true);

    browser.press(TAB);
    assert_eq!(browser.run("return document.activeElement.textContent"), "Skip to the content");
    browser.press(&[ENTER, TAB, TAB, ENTER].concat());
    browser.arrive("days=7");
    browser.follow(".segments a[href*='days=30']", "days=30");
    let first_page = browser.texts(".job .id");
    browser.follow("#jobs a[rel=next]", "jobs.page=2");
    assert!(browser.texts(".job .id").iter().all(|id| !first_page.contains(id)));
    browser.follow("#jobs th a[href*=energy]", "jobs.sort=-energy");
    browser.type_into("#jobs input[name=name]", &format!("\"'><IMG{ENTER}"));
    browser.arrive("name=%22");
    let names = browser.texts(".job .name");
    assert!(!names.is_empty() && names.iter().all(|name| name == MARKUP), "{names:?}");
    inspect(&browser, "My jobs", true);

    let id = browser.texts(".job .id").remove(0);
    browser.follow("a.job", "/job?id=");
    inspect(&browser, MARKUP, true);
    let receipt = &site.api(USER, &format!("/units/receipt?uuid={id}"))[0];
    let grams = joulebook::text::format::emissions(receipt["emissions_gms"].as_f64().unwrap());
    assert!(browser.texts(".tile .value")[1].contains(&grams), "it emitted {grams}");
    let plan = browser.run("return JSON.parse(document.querySelector('.chart').dataset.chart)");
    let roles = plan["series"].as_array().unwrap().iter().map(|series| &series["key"]);
    assert!(roles.eq(&["host", "carbon", "price"]), "{plan}");

    browser.follow(".about a", "/project?name=climate");
    inspect(&browser, "climate", true);
    assert_eq!(browser.texts("#users tbody tr").len(), 4);
    browser.follow(".menu a[href*=projects]", "/projects");
    browser.follow("#projects a[href*=script]", "script");
    inspect(&browser, MARKUP, true);

    browser.follow(".menu a[href*=statements]", "/statements");
    inspect(&browser, "Statements", false);
    let project = browser.texts("#statements td a").remove(0);
    browser.follow("#statements td a", "/statement?number=");
    inspect(&browser, &project, false);
    browser.emulate("print", "dark");
    let printed = browser.run("return document.body.innerText").to_string();
    let has = |words| printed.contains(words);
    assert_eq!(["Simulated", "Total", "Sign out", "Export"].map(has), [true, true, false, false]);
    assert_eq!(browser.run("return getComputedStyle(document.body).color"), "rgb(23, 34, 43)");
    browser.emulate("screen", "light");

    browser.follow(".account button", "/login");
    inspect(&browser, "Sign in", false);
    let old = format!("{}={}", cookie["name"].as_str().unwrap(), cookie["value"].as_str().unwrap());
    let again = net::client().get(format!("http://{}/", site.address)).header("Cookie", old);
    assert_eq!(again.send().unwrap().status(), 401);
    browser.go(&link);
    wait_until("the used link to be refused", || browser.texts(".trouble").len() == 1);
    assert!(!site.server.log().contains(secret));
}

#[test]
fn an_admin_sees_a_cluster_that_adds_up() {
    let Some(browser) = Browser::start(true) else { return };
    let site = Site::start(free_address(), false, &[]);
    site.sign_in(&browser, &["--user", ADMIN]);
    assert!(browser.texts(".empty")[0].contains("the whole cluster"));
    browser.follow(".empty a", "/cluster");
    inspect(&browser, "Cluster", true);
    browser.follow(".tabs a[href*=waste]", "/waste");
    inspect(&browser, "Waste", false);
    let worst = browser.texts("#users td a").remove(0);
    browser.follow("#users td a", "of=jobs");
    let users = browser.texts("#waste td:nth-child(2)");
    assert!(!users.is_empty() && users.iter().all(|user| *user == worst), "{users:?}");
    browser.go(browser.url().split("&user=").next().unwrap());
    browser.follow("#waste th a[href*=cpu_percent]", "sort=-cpu_percent");
    browser.follow("#waste th a[href*=cpu_percent]", "sort=cpu_percent");
    assert!(["fit-potential", "jupyter"].contains(&&*browser.texts("#waste .name")[0]));
    inspect(&browser, "Waste", false);

    let csv = |target: &str| {
        let request = net::client().get(format!("http://{}{target}", site.address));
        request.bearer_auth(TOKEN).header("X-Grafana-User", ADMIN).send().unwrap().text().unwrap()
    };
    for target in ["/cluster?export=partitions", "/statements?export=statements"] {
        let csv = csv(target);
        assert!(csv.contains(r#","currency","doubts""#) && csv.contains(r#","EUR","#), "{csv}");
    }
    let column = |target: &str, index: usize| -> f64 {
        let cell = |line: &str| line.split(',').nth(index).unwrap().parse::<f64>().unwrap();
        csv(target).lines().skip(1).map(cell).sum()
    };
    let with_overhead = 1.25 * column("/meters?export=nodes", 2);
    for table in ["users", "projects", "partitions"] {
        assert_near(table, column(&format!("/cluster?export={table}"), 1), with_overhead, 1e-6);
    }
    let wasted = column("/cluster?export=partitions", 10);
    assert_near("waste", column("/waste?export=users", 1), wasted, 1e-6);
    browser.follow(".tabs a[href*=meters]", "/meters");
    inspect(&browser, "Meters", false);
    assert_eq!(
        browser.texts("#nodes .modelled").len(),
        2,
        "one node has no meter, and one loses it"
    );

    let id = site.api(ADMIN, "/units/admin?partition=legacy&running&limit=1")[0]["uuid"].take();
    site.sign_in(&browser, &["--user", ADMIN, id.as_str().unwrap()]);
    assert!(browser.texts(".tile .value")[0].starts_with('≈'));
    assert!(browser.texts(".badges")[0].contains("modelled"));
}

#[test]
fn the_pages_work_without_scripts_over_tls_and_under_a_prefix() {
    let Some(browser) = Browser::start(false) else { return };
    let address = free_address();
    let root = format!("https://localhost:{}/books", address.port());
    let site =
        Site::start(address, true, &["--web.route-prefix=/books", "--web.external-url", &root]);
    let link = site.demo.link(&["--user", USER]);
    assert!(link.starts_with(&format!("{root}/login#")), "{link}");
    browser.go(&link);
    browser.type_into("#login input", &format!("{link}{ENTER}"));
    wait_until("the link to lead on", || browser.url() == format!("{root}/"));
    let cookie = &browser.cookies()[0];
    assert_eq!((&cookie["secure"], &cookie["path"]), (&json!(true), &json!("/books/")));

    browser.click(".split summary");
    assert_eq!(browser.run("return document.querySelector('.chart').offsetHeight"), 0);
    browser.follow("#timeline a[rel=next]", "timeline.page=2");
    assert!(
        browser
            .run("return document.querySelector('#timeline').innerText")
            .to_string()
            .contains("Rows 13 to 24 of 30")
    );
    browser.click("#jobs option[value=FAILED]");
    browser.follow("#jobs form button", "state=FAILED");
    let states = browser.texts("#jobs .state");
    assert!(!states.is_empty() && states.iter().all(|state| state == "failed"), "{states:?}");
    browser.follow("a.job", "/books/job?id=");
    assert!(browser.texts("h2").contains(&"How the figures were worked out".to_owned()));
    assert_eq!(browser.complaints(), [""; 0]);

    // The cookie opens the pages alone.
    for path in ["/api/v1/units", "/metrics", "/health", "/swagger/"] {
        let mut curl = Command::new("curl");
        curl.args(["-s", "--noproxy", "*", "--cacert", "web.crt"]).current_dir(&site.folder);
        let cookie =
            format!("{}={}", cookie["name"].as_str().unwrap(), cookie["value"].as_str().unwrap());
        let answer = stdout_of(curl.args(["-b", &cookie, &format!("{root}{path}")]));
        assert!(answer.starts_with("A token"), "{path}: {answer}");
    }
}
