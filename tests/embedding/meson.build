# The embedding contract (docs/reference/embedding.md), each line in a process of its own, and the C API.
sanitizer = get_option('b_sanitize')
# ThreadSanitizer does not support threads that start in the child of a process with threads, and sees into neither
# oneTBB nor OpenMP.
under_tsan = sanitizer == 'thread'
openmp = dependency('openmp', language: 'cpp', required: false)

embedding_sources = ['no_threads_test.cpp']
embedding_dependencies = [rwflow_internal, catch2]  # The precompiled header does not go with -fopenmp.
embedding_tags = ['no threads']
if not under_tsan
  embedding_sources += 'fork_test.cpp'
  embedding_tags += ['fork in flight', 'fork beside a pusher', 'fork in a body']
  if have_cuda
    embedding_sources += 'gpu_fork_test.cpp'
    embedding_dependencies += test_kernels
  endif
  if get_option('tbb') and openmp.found()
    embedding_sources += 'neighbours_test.cpp'
    embedding_dependencies += openmp
    embedding_tags += ['oneTBB', 'OpenMP']
  endif
endif
embedding_test = executable('embedding_test', embedding_sources, link_args: '-Wl,--wrap=pthread_create',
  dependencies: embedding_dependencies, override_options: test_options)
foreach tag : embedding_tags
  test(tag, embedding_test, args: '[@0@]'.format(tag), suite: 'embedding', timeout: 120)
endforeach
if 'OpenMP' in embedding_tags
  test('OpenMP that binds', embedding_test, args: '[OpenMP that binds]',
    env: {'OMP_PROC_BIND': 'true', 'OMP_PLACES': 'threads'}, suite: 'embedding', timeout: 120)
  test('OpenMP of LLVM that binds', embedding_test, args: '[OpenMP of LLVM that binds]',
    env: {'KMP_AFFINITY': 'granularity=fine,compact'}, suite: 'embedding', timeout: 120)
endif
if have_cuda and not under_tsan
  test('fork with GPU work', embedding_test, args: '[fork with GPU work]',
    suite: ['embedding', 'stand-in'], env: stand_in_env, depends: stand_in_targets, timeout: 120)
endif

rwflow_shared = declare_dependency(link_with: rwflow_libraries.get_shared_lib(), dependencies: threads,
  include_directories: [public_includes, c_api_includes, root_include])

exits = executable('exits', 'exits.cpp', dependencies: rwflow_shared, override_options: test_options)
# In a child, LeakSanitizer would report what the parent's threads held.
foreach way : ['return', 'exit', 'exit-in-body'] + (sanitizer == 'none' ? ['exit-in-child', 'unseen-errors'] : [])
  test('static engine, ' + way, exits, args: way, suite: 'embedding', timeout: 120)
endforeach

late_statics = executable('late_statics', 'late_statics.cpp', dependencies: rwflow_shared,
  override_options: test_options)
foreach way : ['static', 'local', 'other-thread', 'open-completion'] + (sanitizer == 'none' ? ['signal'] : [])
  test('exit before static data goes, ' + way, late_statics, args: way, suite: 'embedding', timeout: 120)
endforeach

# A sanitizer has its own heap, which the test cannot weigh.
if sanitizer == 'none'
  reload = executable('reload', 'reload.cpp', include_directories: root_include,
    dependencies: [threads, cpp.find_library('dl', required: false)], override_options: test_options)
  # With nothing else exported, no symbol of the plugin's own keeps it loaded.
  only_the_job = '-Wl,--version-script=' + meson.current_source_dir() / 'plugin.map'
  plugin_settings = {'link_args': only_the_job, 'override_options': test_options}
  plugin_object = static_library('plugin', 'plugin.cpp', cpp_args: '-DWITH_OPS=0', pic: true,
    include_directories: public_includes, override_options: test_options)
  shared_plugin = shared_module('shared_plugin', link_whole: plugin_object, dependencies: rwflow_shared,
    kwargs: plugin_settings)
  static_plugin = shared_module('static_plugin', link_whole: plugin_object, dependencies: rwflow_internal,
    kwargs: plugin_settings)
  # Freed blocks in a thread's cache would count as live.
  exact_heap = {'GLIBC_TUNABLES': 'glibc.malloc.tcache_count=0'}
  test('dlclose', reload, args: ['1000', shared_plugin], env: exact_heap, suite: ['embedding', 'own-memory'], timeout: 300)
  test('dlclose of a static copy that records', reload, args: ['100', static_plugin],
    env: exact_heap + {'RWFLOW_RECORD': meson.current_build_dir() / 'reload.schedule'},
    suite: ['embedding', 'own-memory'], timeout: 300)
  if get_option('ops')
    ops_plugin = shared_module('ops_plugin', 'plugin.cpp', cpp_args: '-DWITH_OPS=1', link_with: rwflow_ops_static,
      include_directories: ops_includes, dependencies: rwflow_shared, kwargs: plugin_settings)
    test('dlclose of the operators alone', reload, args: ['100', ops_plugin, rwflow_libraries.get_shared_lib()],
      env: exact_heap, suite: ['embedding', 'own-memory'], timeout: 300)
  endif
endif

test('example of a framework', executable('framework_example', '../../examples/framework.cpp',
  dependencies: rwflow_shared, override_options: test_options), suite: 'embedding', timeout: 120)

foreach example : ['heat', 'conjugate_gradients']
  test('example ' + example, executable(example + '_example', '../../examples' / example + '.cpp',
    cpp_args: '-fopenmp-simd', dependencies: rwflow_shared, override_options: test_options), suite: ['embedding', 'release-only'], timeout: 120)
endforeach

add_languages('c', native: false)
test('C API', executable('c_api_test', 'c_api_test.c', dependencies: rwflow_shared, link_language: 'cpp',
  override_options: test_options + ['c_std=c11']), suite: 'embedding', timeout: 120)
