// Saves a stream's frames and splats, with the Unity package's protocol code and no Unity:
//
//   mcs -out:SaveStream.exe SaveStream.cs ../unity/Runtime/ZmtpConnection.cs ../unity/Runtime/World360Client.cs
//   mono SaveStream.exe 127.0.0.1 5360 FOLDER
using System;
using System.IO;
using System.Threading;
using World360;

static class SaveStream
{
    static void Main(string[] arguments)
    {
        string folder = Directory.CreateDirectory(arguments[2]).FullName;
        var ended = new ManualResetEvent(false);
        int count = 0;
        Action<Message> save = message =>
        {
            Console.WriteLine(message.Topic + " " + message.Header);
            string suffix = message.Topic == "jpeg" ? "jpg" : message.Topic == "splats" ? "ply" : null;
            if (suffix != null) File.WriteAllBytes(Path.Combine(folder, $"{count++:D5}.{suffix}"), message.Payload);
            if (message.Topic == "end") ended.Set();
        };
        using (new World360Client(arguments[0], int.Parse(arguments[1]), new[] { "jpeg", "splats", "end" }, save))
            ended.WaitOne();
    }
}
