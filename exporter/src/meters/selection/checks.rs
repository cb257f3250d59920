//! Whether a node meter is to be believed, by the node's own RAPL and GPU power.

use std::ops::Add;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Evidence is weighed in windows of at least this length.
const WINDOW: Duration = Duration::from_secs(10);
/// Less than this says nothing about a meter.
const FIRST_IMPRESSION: Duration = Duration::from_millis(500);
/// How long a meter may disagree with the parts: some average over a minute or more.
const GRACE: Duration = Duration::from_secs(120);
/// How long a reading may stay the same while the parts have moved.
const STUCK_AFTER: Duration = Duration::from_secs(90);
/// An enclosure looks like one node whenever the neighbours are idle.
const ENCLOSURE_MEMORY: Duration = Duration::from_secs(7 * 86_400);

/// Joules, from each kind of meter, over the same time.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Window {
    pub length: Duration,
    pub meter: f64,
    /// RAPL, or the model where there is none.
    pub cpu: f64,
    pub gpu: f64,
    /// A part that the node has was not measured.
    pub incomplete: bool,
}

impl Window {
    /// The meter's, the CPUs' and the GPUs' mean power.
    pub fn watts(&self) -> [f64; 3] {
        [self.meter, self.cpu, self.gpu].map(|joules| joules / self.length.as_secs_f64())
    }

    fn misfit(&self) -> Option<Misfit> {
        let [meter, cpu, gpu] = self.watts();
        if self.incomplete || cpu < 1.0 {
            None
        } else if meter < 0.75 * cpu {
            Some(Misfit::TooLow)
        } else {
            // Room for fans, disks, network cards, GPU switches and the supplies' losses.
            (meter > 600.0 + 2.5 * cpu + 3.0 * gpu).then_some(Misfit::TooHigh)
        }
    }
}

impl Add for Window {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            length: self.length + other.length,
            meter: self.meter + other.meter,
            cpu: self.cpu + other.cpu,
            gpu: self.gpu + other.gpu,
            incomplete: self.incomplete || other.incomplete,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Misfit {
    TooLow,
    TooHigh,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checks {
    open: Window,
    last: Window,
    /// It has agreed with the parts for a whole window, and so has earned the grace.
    proven: bool,
    misfit_for: Duration,
    enclosure_for: Duration,
    /// The first of the windows in which the meter has read what it reads now.
    constant_since: Option<Window>,
    /// How long, since then, the parts have been far from where they were.
    suspect_for: Duration,
}

impl Checks {
    /// Adds a span, and returns the window that it completes.
    pub fn add(&mut self, span: Window, has_gpus: bool, includes_gpus: bool) -> Option<Window> {
        self.open = self.open + span;
        if self.open.length < WINDOW {
            return None;
        }
        let mut window = std::mem::take(&mut self.open);
        window.incomplete |= has_gpus && window.gpu == 0.0;
        self.watch_for_movement(window, includes_gpus);
        self.watch_size(window);
        self.last = window;
        Some(window)
    }

    fn watch_for_movement(&mut self, window: Window, includes_gpus: bool) {
        let [meter, cpu, gpu] = window.watts();
        let is_constant = (meter - self.last.watts()[0]).abs() < 0.001;
        if !is_constant {
            (self.constant_since, self.suspect_for) = (None, Duration::ZERO);
            return;
        }
        let first = self.constant_since.get_or_insert(self.last);
        if first.incomplete {
            *first = window;
        }
        let [_, first_cpu, first_gpu] = first.watts();
        let moved = cpu - first_cpu + if includes_gpus { gpu - first_gpu } else { 0.0 };
        if !window.incomplete && moved.abs() > f64::max(30.0, 0.15 * meter) {
            self.suspect_for += window.length;
        }
    }

    fn watch_size(&mut self, window: Window) {
        let misfit = window.misfit();
        self.proven |= misfit.is_none();
        self.misfit_for = misfit.map_or(Duration::ZERO, |_| self.misfit_for + window.length);
        self.enclosure_for = self.enclosure_for.saturating_sub(window.length);
        if misfit == Some(Misfit::TooHigh) && self.misfit_for >= GRACE && self.varies() {
            self.enclosure_for = ENCLOSURE_MEMORY;
        }
    }

    /// Whether there is enough to judge the meter by.
    pub fn has_evidence(&self) -> bool {
        let seen = self.last + self.open;
        seen.incomplete || seen.length >= FIRST_IMPRESSION
    }

    pub fn misfit(&self) -> Option<Misfit> {
        if !self.enclosure_for.is_zero() {
            Some(Misfit::TooHigh)
        } else if self.proven {
            self.last.misfit().filter(|_| self.misfit_for >= GRACE)
        } else {
            (self.last + self.open).misfit()
        }
    }

    /// The last stretch that the meter covered, unless it was not to be believed then.
    pub fn latest(&self) -> Option<Window> {
        let is_believed = !self.is_suspect() && self.misfit().is_none();
        Some(self.last + self.open).filter(|seen| is_believed && !seen.length.is_zero())
    }

    pub fn varies(&self) -> bool {
        self.constant_since.is_none()
    }

    /// The parts have moved and the meter has not, yet.
    pub fn is_suspect(&self) -> bool {
        !self.suspect_for.is_zero()
    }

    pub fn is_stuck(&self) -> bool {
        self.suspect_for >= STUCK_AFTER
    }
}
