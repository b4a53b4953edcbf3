#![no_main]

use forebay_checkpoint::exercise;

forebay_fuzz::target!(exercise::pickle, exercise::pickle_seeds);
