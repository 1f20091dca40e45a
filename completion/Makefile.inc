# bash-completion loads a command's completion by the command's name, so each has a link.
completiondir = $(datadir)/bash-completion/completions
dist_completion_DATA = completion/daydream.bash

install-data-hook:
	for command in $(bin_PROGRAMS); do \
		ln -sf daydream.bash '$(DESTDIR)$(completiondir)'/$$command || exit; \
	done
uninstall-hook:
	for command in $(bin_PROGRAMS); do rm -f '$(DESTDIR)$(completiondir)'/$$command; done
