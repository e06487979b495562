// The views of a run's rollouts. Whatever a model, a tool or a data file wrote reaches the page through text.js.

export {episodeView} from './episode.js';
export {groupView} from './group.js';
export {listView} from './list.js';
export {promptView} from './prompt.js';
