// One run's numbers, kept up to date by asking only for new steps.

import {get} from '../api.js';
import {isLive} from '../run.js';

// An evaluation's name, and then what it measured. Both may hold dots.
const EVALUATION = /^(.*?)\.(rewards\..*|reward_mean|loss|teacher_kl|pass@\d+)$/s;

export class History {
  steps = [];
  series = new Map();  // By name: a value or null for each of steps.
  evaluations = [];    // Each {name, metric, steps, values, low, high}.
  #cursor = '';
  #hasStats = false;
  #evaluationsJSON = '';
  #fetchedState = '';  // A run that has ended is fetched again only when its state changes.

  constructor(run) {
    this.run = run;
  }

  /** Fetches what is new, and says whether anything was. Calls must not overlap. */
  async refresh(stats, signal) {
    const state = [this.run.status, this.run.updated, stats].join();
    if (this.run.status === 'unreadable' || (!isLive(this.run) && state === this.#fetchedState)) {
      return false;
    }
    const cursor = stats === this.#hasStats ? this.#cursor : '';
    const reply = await get(`/api/runs/${this.run.key}/series`, {cursor, stats}, signal);
    const forgets = (reply.reset || !cursor) && this.steps.length > 0;
    if (forgets) {
      this.steps = [];
      this.series.clear();
    }
    this.#cursor = reply.cursor;
    this.#hasStats = stats;
    this.#fetchedState = state;
    const steps = reply.steps ?? [];
    this.#append(steps, reply.series ?? {});
    return this.#setEvaluations(reply.evals ?? {}) || forgets || steps.length > 0;
  }

  #append(steps, series) {
    const nulls = (like) => like.map(() => null);
    for (const name of new Set([...this.series.keys(), ...Object.keys(series)])) {
      this.series.set(name, (this.series.get(name) ?? nulls(this.steps)).concat(series[name] ?? nulls(steps)));
    }
    this.steps = this.steps.concat(steps);
  }

  #setEvaluations(evals) {
    const before = this.#evaluationsJSON;
    this.#evaluationsJSON = JSON.stringify(evals);
    this.evaluations = Object.entries(evals).map(([key, points]) => {
      const [, name, metric] = key.match(EVALUATION) ?? [key, key, key];
      return {name, metric, ...points};
    });
    return before !== this.#evaluationsJSON;
  }
}
