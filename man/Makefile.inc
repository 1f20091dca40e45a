dist_man_MANS += man/daydream-explain.1
dist_man_MANS += man/daydream-whatif.1
dist_man_MANS += man/daydream-profile.1
