#![no_main]

use forebay_volume::exercise;

forebay_fuzz::target!(exercise::config, exercise::config_seeds);
