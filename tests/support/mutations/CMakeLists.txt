add_executable(mutate main.c queues.c connections.c events.c)
target_compile_definitions(mutate PRIVATE _GNU_SOURCE)
target_compile_options(mutate PRIVATE -g -Wno-missing-field-initializers)
target_link_libraries(mutate PRIVATE ibverbs rdmacm)
