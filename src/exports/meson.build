# Compatibility is at source level, so each minor release has a soname of its own.
version_parts = meson.project_version().split('.')
soversion = version_parts[0] + '.' + version_parts[1]

# The arguments that the installed libraries share, for each list of exported symbols.
installed_library = {}
foreach name : ['public', 'cuda']
  installed_library += {name: {
    'gnu_symbol_visibility': 'inlineshidden',
    'link_depends': configure_file(input: name + '.map.in', output: name + '.map',
      configuration: {'version': meson.project_version(), 'soversion': soversion}),
    # Never unloaded: interned names, errors and threads may outlive every handle to the library.
    'link_args': ['-Wl,--version-script=' + meson.current_build_dir() / name + '.map',
      '-Wl,-z,nodelete'],
    'version': meson.project_version(),
    'soversion': soversion,
    'install': true}}
endforeach
