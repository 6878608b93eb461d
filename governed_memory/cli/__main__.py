from governed_memory.cli import main

if __name__ == "__main__":
    main(prog_name="governed-memory")
